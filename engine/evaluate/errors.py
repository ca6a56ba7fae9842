"""The refusal that every kind of log shares."""

from engine.errors import LiftstreamError


class LogError(LiftstreamError, ValueError):
    """The log cannot be read, or cannot support a figure."""
