"""Keeps Python's cycle collector out of the way while libraries and models load."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Switch the cycle collector off meanwhile.

    Importing transformers and reading a tokenizer make millions of objects that are not garbage. The
    collector would go through them again and again, which takes about as long as the loading itself.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # unless the program has frozen objects of its own
            gc.freeze()
            gc.unfreeze()  # the new objects now count as old, so the next collection passes them over
        if was_enabled:
            gc.enable()
