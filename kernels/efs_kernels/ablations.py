"""EFS with a step swapped, as in docs/baselines.md. A partition gives each candidate its event's number."""

import warnings

import numpy as np
from numpy.random import Generator

from efs_kernels import reference
from efs_kernels.contract import EPS, Floats, Ints, Params, Picks


def at_cuts(f: Floats, starts: list[int], params: Params) -> Ints:
    """Events that begin at `starts`, merged as in step 4."""
    from efs_kernels.numba_kernels import merge  # the reference's takes seconds for an hour of video

    kept = np.array(starts)[merge(np.add.reduceat(f, starts), params.max_events(len(f)))]
    return np.searchsorted(kept, np.arange(len(f)), "right") - 1


def minima(f: Floats, params: Params, rng: Generator) -> Ints:
    return at_cuts(f, reference.boundaries(f, reference.minima(reference.curve(f, params.window))), params)


def random_cuts(f: Floats, params: Params, rng: Generator) -> Ints:
    cuts = rng.choice(np.arange(1, len(f)), params.max_events(len(f)) - 1, replace=False)
    return at_cuts(f, [0, *sorted(cuts.tolist())], params)


def clustered(f: Floats, params: Params, rng: Generator) -> Ints:
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # that there are fewer distinct frames than clusters
        means = KMeans(params.max_events(len(f)), n_init=4, random_state=int(rng.integers(2**32)))
        return np.asarray(means.fit_predict(f))


def most_relevant(f: Floats, r: Floats, rng: Generator) -> int:
    return int(np.argmax(r))


def any_frame(f: Floats, r: Floats, rng: Generator) -> int:
    return int(rng.integers(len(r)))


def centre(f: Floats, r: Floats, rng: Generator) -> int:
    alike = f @ f.mean(axis=0)
    return int(np.argmax(alike >= alike.max() - EPS))


PARTITIONS = {"minima": minima, "random": random_cuts, "clustered": clustered}
ANCHORS = {"relevance": most_relevant, "random": any_frame, "centre": centre}


def select(
    f: Floats, r: Floats, params: Params, events: Ints, anchor: str, threshold: float | None, rng: Generator
) -> Picks:
    members = [np.flatnonzero(events == event) for event in dict.fromkeys(events.tolist())]
    anchors = [int(m[ANCHORS[anchor](f[m], r[m], rng)]) for m in members]
    adaptive = reference.passes(*reference.thresholds(f, anchors, params.alpha), params.delta)
    thetas = [] if len(f) <= params.k else adaptive if threshold is None else [threshold]
    picked = reference.refine(f, r, anchors, thetas, params.k)
    order = reference.fill(len(f), picked, min(params.k, len(f)))
    picks = Picks.from_order(order, len(picked) - len(anchors), anchors)
    # A cluster can come back later, so it may show as several events.
    return Picks(picks.indices, picks.roles, [0, *(np.flatnonzero(np.diff(events)) + 1).tolist()])
