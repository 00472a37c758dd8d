import pytest


def long(*values):
    """A case for `make test-long`."""
    return pytest.param(*values, marks=pytest.mark.long)


def on_gpu(*names):
    """The marks of a test that needs a GPU, with those named."""
    return [getattr(pytest.mark, name) for name in ("gpu", *names)]
