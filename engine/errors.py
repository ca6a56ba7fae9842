"""Errors whose message is written for the user."""


class LiftstreamError(Exception):
    """A refusal that names its cause. The command prints it as one line, with no traceback."""


class ConfigError(LiftstreamError, ValueError):
    """The configuration is wrong."""


class StateError(LiftstreamError):
    """Stored data is damaged, too new, or belongs to another deployment."""
