"""Process settings that suit a loop over large batches."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits

# Above the objects of any one batch. They are freed by reference count, so scanning them is pure waste.
COLLECT_AFTER_OBJECTS = 500_000


@contextmanager
def tuned_for_batches() -> Iterator[None]:
    """Collect garbage rarely, and keep linear algebra on one thread: on small matrices, more only spin."""
    former = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    try:
        with threadpool_limits(1):
            yield
    finally:
        gc.set_threshold(*former)
        gc.unfreeze()
