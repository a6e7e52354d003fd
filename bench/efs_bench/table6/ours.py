"""efs-fast as a user runs it, with its index cache on."""

from dataclasses import asdict
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from efs_bench.questions import QUESTIONS
from efs_fast import Selector
from efs_fast.base import digests
from efs_fast.store.index_store import IndexStore


class Ours:
    """`options` must name a cache folder of its own, which is emptied of indexes."""

    def __init__(self, options: dict[str, Any], k: int) -> None:
        self._selector, self._root, self._k = Selector(**options), options["cache_dir"], k
        self._selector.warm_up()

    def first_question(self, video: Path, keep_decoders: bool = False) -> dict[str, Any]:
        """`keep_decoders` times it as if after another video from the same encoder."""
        if not keep_decoders:
            self._selector._pipeline.decoders.release()
        self._selector._indexes.close()
        IndexStore(self._root).prune(0)
        digests.forget_digests(self._root, keep=0)
        digests._recent.clear()

        written, began = self._selector._indexes.writing.seconds, perf_counter()
        self._selection = selection = self._selector.select(video, QUESTIONS[0], self._k)
        answered = perf_counter()
        self._selector.index(video).wait_until_saved()
        saved = perf_counter()
        selection.images()
        fetched = perf_counter()
        self._selector._recent_frames.clear()
        return selection.timings | {
            "total": answered - began,
            "writing_index": self._selector._indexes.writing.seconds - written,
            "fetching_images": fetched - saved,
            "cached": selection.cached,
            "candidates": selection.candidates,
            "picks": [frame.frame_index for frame in selection.frames],
            "config": asdict(selection.config),
            "warnings": selection.warnings,
        }

    def further_questions(self, count: int) -> dict[str, float]:
        seconds = []
        for n in range(1, count + 1):
            began = perf_counter()
            self._selector.select(self._selection.video, QUESTIONS[n % len(QUESTIONS)], self._k)
            seconds.append(perf_counter() - began)
        median, p99 = np.percentile(seconds, [50, 99]).tolist()
        return {"further_median": median, "further_p99": p99}

    def images(self) -> np.ndarray:
        images = self._selection.images()
        return np.stack([np.asarray(image.resize(images[0].size)) for image in images])
