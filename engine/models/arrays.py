"""The array type, and the decorator for loops that NumPy cannot vectorise."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Array = np.ndarray[Any, Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function) -> _Function:
    """Compile with Numba, once per installation. Sums keep their order, so batch size changes no result."""
    from numba import njit

    return cast(_Function, njit(cache=True, error_model="numpy", fastmath={"contract"})(function))
