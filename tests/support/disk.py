import contextlib
import resource
from unittest.mock import patch


@contextlib.contextmanager
def room_for(size):
    """No file can grow past this, which fails a write part of the way, as a full disk does."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with patch("sys.dont_write_bytecode", True):  # Python would keep half of a .pyc file.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
