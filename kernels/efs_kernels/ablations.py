"""EFS with one or more steps swapped, as in docs/baselines.md.

Throughout, `f` holds unit-length features, one row for each candidate, and `r` holds the relevance scores.
A partition returns each candidate's event number. An anchor rule gets one event's `f` and `r`, and returns
the position of the anchor within that event.
"""

import warnings

import numpy as np
from numpy.random import Generator

from efs_kernels import reference
from efs_kernels.contract import EPS, Floats, Ints, Params, Picks


def at_cuts(f: Floats, starts: list[int], params: Params) -> Ints:
    """Partition into events that begin at the candidates `starts`, and merge them as in step 4."""
    from efs_kernels.numba_kernels import merge  # reference.merge takes seconds for an hour of video

    kept = np.array(starts)[merge(np.add.reduceat(f, starts), params.max_events(len(f)))]
    return np.searchsorted(kept, np.arange(len(f)), "right") - 1


def minima(f: Floats, params: Params, rng: Generator) -> Ints:
    """Partition at the minima of the similarity curve, as EFS does."""
    return at_cuts(f, reference.boundaries(f, reference.minima(reference.curve(f, params.window))), params)


def random_cuts(f: Floats, params: Params, rng: Generator) -> Ints:
    """Partition at random places, into as many events as `params` allows."""
    cuts = rng.choice(np.arange(1, len(f)), params.max_events(len(f)) - 1, replace=False)
    return at_cuts(f, [0, *sorted(cuts.tolist())], params)


def clustered(f: Floats, params: Params, rng: Generator) -> Ints:
    """Partition by k-means on the features, ignoring time order."""
    from sklearn.cluster import KMeans

    with warnings.catch_warnings(action="ignore"):  # it warns if clusters outnumber distinct frames
        kmeans = KMeans(params.max_events(len(f)), n_init=4, random_state=int(rng.integers(2**32)))
        return np.asarray(kmeans.fit_predict(f))


def most_relevant(f: Floats, r: Floats, rng: Generator) -> int:
    """Anchor on the event's most relevant frame, as EFS does."""
    return int(np.argmax(r))


def any_frame(f: Floats, r: Floats, rng: Generator) -> int:
    """Anchor on a random frame of the event."""
    return int(rng.integers(len(r)))


def centre(f: Floats, r: Floats, rng: Generator) -> int:
    """Anchor on the frame that is nearest the event's mean feature."""
    similarity = f @ f.mean(axis=0)
    return int(np.argmax(similarity >= similarity.max() - EPS))


PARTITIONS = {"minima": minima, "random": random_cuts, "clustered": clustered}
ANCHORS = {"relevance": most_relevant, "random": any_frame, "centre": centre}


def select(
    f: Floats, r: Floats, params: Params, events: Ints, anchor: str, threshold: float | None, rng: Generator
) -> Picks:
    """Pick min(k, N) candidates from a given partition.

    Args:
        f: N x D unit-length features.
        r: N relevance scores.
        params: The method's parameters.
        events: Each candidate's event number, from a partition.
        anchor: The name of a rule in `ANCHORS`.
        threshold: The threshold of a single refinement pass, or None for the adaptive passes of EFS.
        rng: The source of randomness for the anchor rule.
    """
    members = [np.flatnonzero(events == event) for event in dict.fromkeys(events.tolist())]
    anchors = [
        int(event_members[ANCHORS[anchor](f[event_members], r[event_members], rng)])
        for event_members in members
    ]
    adaptive = reference.passes(*reference.thresholds(f, anchors, params.alpha), params.delta)
    thetas = adaptive if threshold is None else [threshold]
    if len(f) <= params.k:  # the fill takes every candidate
        thetas = []
    picked = reference.refine(f, r, anchors, thetas, params.k)
    order = reference.fill(len(f), picked, min(params.k, len(f)))
    picks = Picks.from_order(order, len(picked) - len(anchors), anchors)
    # A cluster can come back later, so it may show as several events.
    return Picks(picks.indices, picks.roles, [0, *(np.flatnonzero(np.diff(events)) + 1).tolist()])
