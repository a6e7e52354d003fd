"""Questions go ahead of indexing."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Condition


class RightOfWay:
    """Makes indexing wait between its model calls while a question runs. A question never waits."""

    def __init__(self) -> None:
        self._running: set[object] = set()
        self._finished = Condition()

    @contextmanager
    def question(self) -> Iterator[None]:
        """Mark a question as running."""
        ticket = object()
        with self._finished:
            self._running.add(ticket)
        try:
            yield
        finally:
            with self._finished:
                self._running.remove(ticket)
                self._finished.notify_all()

    def give_way(self) -> None:
        """Wait for the questions that are running now.

        Later ones are not waited for, or a steady stream of them would stop indexing for good.
        """
        with self._finished:
            ahead = set(self._running)
            self._finished.wait_for(lambda: self._running.isdisjoint(ahead))
