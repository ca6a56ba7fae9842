"""Liftstream picks, for each customer event, the action that adds the most profit."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from engine.api import Engine

__all__ = ["Engine"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands that decide nothing start without Numba and River.
    if name == "Engine":
        from engine.api import Engine

        return Engine
    raise AttributeError(f"module 'engine' has no attribute {name!r}")
