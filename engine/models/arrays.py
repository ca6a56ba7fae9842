"""The array type, and the decorator for loops that NumPy cannot vectorise."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

Array = np.ndarray[Any, Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(function: _Function, **options: bool) -> _Function:
    """Compile with Numba, once per installation. Sums keep their order, so batch size changes no result."""
    from numba import njit

    return cast(_Function, njit(cache=True, error_model="numpy", fastmath={"contract"}, **options)(function))


def compiled_in_place(function: _Function) -> _Function:
    """For a loop that makes no arrays. Counting references to its arguments would take most of its time."""
    return compiled(function, _nrt=False)
