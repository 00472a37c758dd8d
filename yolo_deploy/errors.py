"""The errors that a user can act on. Each message gives the cause and the remedy."""


class YoloDeployError(Exception):
    """A mistake in a file, an argument or the installation."""


class UnavailableError(YoloDeployError):
    """This machine lacks a package or a device."""


class Int8RefusedError(YoloDeployError):
    """INT8 cannot be shown to keep this model's accuracy."""
