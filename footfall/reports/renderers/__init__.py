"""The renderers, which convert a report's sections to an output format."""
