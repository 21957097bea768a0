"""Storage faults for tests."""

import contextlib
import resource


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Make the kernel fail every write beyond `max_bytes` in a file, as it does on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def read_tree(directory):
    """Return each path below `directory`, with a file's bytes or None for a directory."""
    return {
        str(path.relative_to(directory)): path.read_bytes() if path.is_file() else None
        for path in directory.rglob("*")
    }
