"""Simulate a full disk."""

import contextlib
import resource
from unittest.mock import patch


@contextlib.contextmanager
def room_for(size):
    """Limit every file to `size` bytes, so that a write fails part of the way as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # Python would keep half of a .pyc file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
