"""Keep the garbage collector from repeatedly scanning objects that are all still in use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Disable the collection of cycles in a block that allocates millions of long-lived objects."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # moves them to the oldest generation without a scan
            gc.freeze()
            gc.unfreeze()
        gc.enable()
