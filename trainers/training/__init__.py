"""The training step, the loop around it, checkpointing and metrics."""
