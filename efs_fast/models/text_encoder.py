"""Turns texts into embeddings: each text once, and all that are waiting in one batch."""

from collections.abc import Callable, Iterable
from threading import Lock

import numpy as np

from efs_fast.base.lru import Lru

_KEPT_TEXTS = 4096


class TextEncoder:
    """Remembers the embeddings of recent texts. Threads may share it, and then share its batches.

    Args:
        tokens: Returns a text's token ids, with a row for each piece that fits the model.
        run: Returns an embedding for each row of ids.
    """

    def __init__(self, tokens: Callable[[str], np.ndarray], run: Callable[[np.ndarray], np.ndarray]) -> None:
        self._tokens, self._run = tokens, run
        self._known: Lru[np.ndarray] = Lru(_KEPT_TEXTS)
        self._waiting: dict[str, np.ndarray] = {}
        self._listing, self._running = Lock(), Lock()

    def embedding(self, text: str) -> np.ndarray:
        """Return the mean embedding of the text's pieces. Do not change it."""
        while (found := self._known.get(text)) is None:
            self.prepare([text])
        return found

    def prepare(self, texts: Iterable[str]) -> None:
        """Encode those of `texts` that are new, together with the texts that other threads wait for."""
        new = {text: self._tokens(text) for text in texts if self._known.get(text) is None}
        if not new:
            return
        with self._listing:
            self._waiting |= new
        with self._running:
            if all(self._known.get(text) is not None for text in new):  # they were in the last batch
                return
            with self._listing:
                waiting, self._waiting = self._waiting | new, {}
            batch = {text: ids for text, ids in waiting.items() if self._known.get(text) is None}
            ends = np.cumsum([len(ids) for ids in batch.values()])
            embeddings = np.split(self._run(np.concatenate(list(batch.values()))), ends[:-1])
            for text, pieces in zip(batch, embeddings, strict=True):
                self._known.put(text, pieces.mean(axis=0))
