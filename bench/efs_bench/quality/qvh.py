"""Every method on QVHighlights' validation set, whose moments were marked by people.

It runs on published signals, not on the videos. docs/quality.md describes the file.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np

from efs_fast import select_from_signals
from efs_fast.base.errors import EfsError
from efs_fast.base.progress import step
from efs_fast.methods import METHODS

_KS = {"short": (4, 8), "long": (8, 16)}
_LEAST_SEGMENTS_OF_A_LONG_VIDEO = 3


class _Case(NamedTuple):
    features: np.ndarray
    relevance: np.ndarray
    is_evidence: np.ndarray


def measure(path: Path, half: str) -> dict[str, Any]:
    """Return the report for one half of the videos: the odd-numbered are `test`, and the others `tune`."""
    try:
        with np.load(path) as file:
            found = list(_cases(dict(file), half))
    except (BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise EfsError(f"{path} does not hold QVHighlights' signals: {error}") from error
    cases = {test: [case for name, case in found if name == test] for test in _KS}
    rows: dict[str, dict[str, list[float]]] = {}
    with step(True, "QVHighlights", len(METHODS)) as advance:
        for method in METHODS:
            rows[method] = {
                f"{test}, k = {k}": np.mean(
                    [_marks(case, method, k) for case in cases[test]], axis=0
                ).tolist()
                for test, ks in _KS.items()
                for k in ks
                if cases[test]
            }
            advance(1)
    counts = {test: len(cases[test]) for test in cases}
    title = "QVHighlights, {short} short and {long} long queries: moments hit / picks inside".format(**counts)
    return {"half": half, "queries": counts, "tables": [{"title": title, "rows": rows}]}


def _cases(data: dict[str, np.ndarray], half: str) -> Iterator[tuple[str, _Case]]:
    """Yield each query on its own segment, and on its whole run of segments if that is long enough."""
    clips = dict(zip(data["video"].tolist(), data["n"].tolist(), strict=True))
    features = {segment: data["caption_features"][segment, :n].astype(float) for segment, n in clips.items()}
    for query, segment in enumerate(data["video"].tolist()):
        if (data["run"][segment] % 2 == 1) != (half == "test"):
            continue
        is_evidence = data["saliency"][query, : clips[segment], 0] >= 0
        yield "short", _Case(features[segment], data["rel_zero_shot"][query, : clips[segment]], is_evidence)
        run = np.flatnonzero(data["run"] == data["run"][segment]).tolist()
        if len(run) >= _LEAST_SEGMENTS_OF_A_LONG_VIDEO:
            joined, text = (
                np.concatenate([features[s] for s in run]),
                data["query_features"][query].astype(float),
            )
            cosines = joined @ text / (np.linalg.norm(joined, axis=1) * np.linalg.norm(text))
            labels = [is_evidence if s == segment else np.zeros(clips[s], bool) for s in run]
            yield "long", _Case(joined, cosines, np.concatenate(labels))


def _marks(case: _Case, method: str, k: int) -> tuple[float, float]:
    """Return the share of the moments that get a pick, and the share of the picks that lie in one."""
    picks = select_from_signals(case.features, case.relevance, k, method=method)
    moment = np.cumsum(np.diff(case.is_evidence, prepend=False) & case.is_evidence) * case.is_evidence
    return len(set(moment[picks]) - {0}) / moment.max(), float(case.is_evidence[picks].mean())
