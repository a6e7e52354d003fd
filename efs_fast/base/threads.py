"""The bounded queue that joins the pipeline's stages."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from threading import Condition, Thread, local
from typing import Generic, Self, TypeVar

T = TypeVar("T")

_this_thread = local()


class _Abandoned(BaseException):
    """Unwinds a producer thread. It is no `Exception`, so that the producer's handlers let it through."""


def stop_if_abandoned() -> None:
    """End the calling `Prefetch` thread if its consumer, or one further downstream, has left.

    A producer calls this during long stretches of work between two items. In other threads it does nothing.
    """
    prefetch = getattr(_this_thread, "prefetch", None)
    if prefetch and prefetch.is_abandoned():
        raise _Abandoned


class Prefetch(Generic[T]):
    """Runs a generator in its own thread, and iterates over its items through a bounded queue.

    An error in the generator is raised to the consumer, after the items that came before it. The thread
    starts at once. Use a `with` block, whose end stops the thread and waits for it.

    Args:
        source: The generator. It is closed when the thread ends.
        limit: The thread pauses while the weights of the queued items add up to this or more.
        weigh: Returns an item's weight. By default each item weighs 1.
        name: The thread is named `efs-<name>`.
    """

    def __init__(
        self,
        source: Generator[T, None, None],
        limit: int,
        weigh: Callable[[T], int] = lambda _: 1,
        name: str = "prefetch",
    ) -> None:
        self._room, self._weigh = limit, weigh
        self._queue: deque[T] = deque()
        # Set once either side has finished: what the consumer gets when the queue is empty.
        self._end: BaseException | None = None
        self._changed = Condition()
        self._parent: Prefetch[object] | None = getattr(_this_thread, "prefetch", None)
        # A daemon, so that a half-read iterator cannot keep the interpreter from exiting.
        self._thread = Thread(target=self._produce, args=(source,), name=f"efs-{name}", daemon=True)
        self._thread.start()

    def is_abandoned(self) -> bool:
        """Return whether this queue's consumer, or one further downstream, has left."""
        return bool(self._end or (self._parent and self._parent.is_abandoned()))

    def _produce(self, source: Generator[T, None, None]) -> None:
        _this_thread.prefetch = self
        try:
            with closing(source):
                for item in source:
                    with self._changed:
                        self._queue.append(item)
                        self._room -= self._weigh(item)
                        self._changed.notify()
                        self._changed.wait_for(lambda: self._room > 0 or self._end)
                        if self._end:
                            return
            self._finish(StopIteration())
        except BaseException as error:
            self._finish(error)

    def _finish(self, end: BaseException) -> None:
        with self._changed:
            self._end = end
            self._changed.notify()

    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._end)
            if self._end and not self._queue:
                raise self._end
            item = self._queue.popleft()
            self._room += self._weigh(item)
            self._changed.notify()
            return item

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finish(StopIteration())
        self._thread.join()
