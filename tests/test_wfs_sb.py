"""The rival WFS-SB. Each case's working is in its comments."""

import subprocess
import sys

import numpy as np
import pytest

from efs_bench.signals import signals_of
from efs_fast import BackendError, select_from_signals
from efs_fast.methods import METHODS
from efs_fast.methods.interface import Candidates, Evidence, run_rounds
from efs_fast.methods.signals import picks_from_signals
from efs_kernels import wfs_sb
from efs_kernels.contract import unit_signals

pytestmark = [pytest.mark.needs("pywt"), pytest.mark.needs("scipy")]


def waves(count):
    """Features that turn unevenly, and probabilities with a few humps."""
    n = np.arange(count)
    features = np.stack([np.cos(n**1.3 / 30), np.sin(n**1.3 / 30), np.sin(n / 3)], axis=1)
    return features, 1 / (1 + np.exp(2 - 2 * np.sin(n / 11) - 2 * np.sin(n**1.2 / 13)))


def picks(features, relevance, k):
    return picks_from_signals(features, relevance, "reference", k=k, method="wfs-sb")


# What the authors' code gives at commit a424fc4, with the settings of its command line.
@pytest.mark.parametrize(
    ("count", "k", "indices", "starts"),
    [
        (12, 3, [0, 7, 11], [0, 1, 8]),
        (45, 8, [0, 2, 7, 14, 19, 24, 35, 44], [0, 3, 24]),
        (200, 8, [14, 16, 78, 79, 102, 103, 156, 158], [0, 16, 32, 49, 69, 79, 94, 103, 133, 144, 158, 167]),
        (
            1001,
            12,
            [9, 14, 156, 295, 359, 422, 440, 709, 781, 852, 922, 991],
            [0, 10, 43, 76, 267, 299, 331, 363, 395, 427, 459, 491, 715, 747, 779, 811, 843, 875, 907, 940],
        ),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_picks_and_segments_are_the_authors(count, k, indices, starts):
    found = picks(*waves(count), k)
    assert (found.indices, found.event_starts) == (indices, starts)


def test_importance_weighs_length_mean_maximum_and_variance():
    # The variance is 0.125 overall, and 0.25 and 0 in the halves.
    found = wfs_sb.importances(np.array([0, 1, 0.5, 0.5]), [slice(0, 2), slice(2, 4)])
    assert found == pytest.approx([0.2 + 0.1 + 0.3 + 0.2, 0.2 + 0.1 + 0.15 + 0])


@pytest.mark.parametrize(
    ("importance", "k", "expected"),
    [
        ([0.9, 0.8, 0.01], 10, [4, 4, 2]),  # three segments all stay, with 4.32, 3.91 and 1.77
        ([0.9, 0.8, 0.7, 0.1], 10, [4, 3, 3, 0]),  # the bar is 0.25, and the rest get 3.67, 3.32 and 3.01
        ([0.06, 0.04, 0.04, 0.04], 4, [4, 0, 0, 0]),  # the bar is never below 0.05
        ([0.01, 0.02, 0.03, 0.04], 4, [1, 1, 1, 1]),  # if none reaches it, all stay
    ],
)
def test_the_shares_of_k(importance, k, expected):
    assert wfs_sb.shares(np.array(importance), k) == expected


def test_a_segment_shorter_than_its_share_is_made_up_for_elsewhere(monkeypatch):
    monkeypatch.setattr(wfs_sb, "segment_starts", lambda _: [0, 1])
    # The importances are 0.55 and 0.49, so each segment gets 2. No two frames are alike, so scores decide.
    found = picks(np.eye(8), np.array([1, 0.1, 0.3, 0.1, 0.2, 0.1, 0.25, 0.1]), 4)
    assert (found.indices, found.roles) == ([0, 2, 4, 6], ["picked", "picked", "fill", "picked"])


def test_without_a_boundary_half_of_the_picks_are_even_and_the_rest_the_most_relevant(monkeypatch):
    monkeypatch.setattr(wfs_sb, "segment_starts", lambda _: [0])
    assert picks(np.eye(8), np.array([9, 1, 7, 2, 8, 6, 3, 0]) / 10, 5).indices == [0, 2, 4, 5, 7]


def test_equal_scores_are_one_segment():
    assert [wfs_sb.segment_starts(np.full(count, 0.3)) for count in (7, 21, 500)] == [[0]] * 3


def test_only_cosines_are_converted():
    features, probabilities = waves(200)
    features, low = unit_signals(features, probabilities / 5)

    def run(scores, are_cosines):
        evidence = Evidence(features, scores, scores, are_cosines)
        return run_rounds(METHODS["wfs-sb"]().select(Candidates(200, None, None), 16), evidence.answer)

    # Probabilities as low as cosines go through unchanged.
    assert run(low, False) == wfs_sb.select(features, low, 16) != run(low, True)
    cosines = 0.2 + np.log(probabilities) / 100
    assert run(cosines, True) == wfs_sb.select(features, probabilities / probabilities.max(), 16)


@pytest.mark.usefixtures("quick_loading")
@pytest.mark.parametrize("model", ["siglip", "clip", "blip2"])
def test_a_selector_converts_cosines_and_reports_the_segments(model, make_selector, tiny, video, monkeypatch):
    given, select = [], wfs_sb.select
    monkeypatch.setattr(wfs_sb, "select", lambda f, r, k: given.append(r) or select(f, r, k))
    selector = make_selector(relevance_model=tiny[model], kernels="reference")
    found = selector.select(video, "q", 6, fps=5, method="wfs-sb")
    scores = signals_of(selector, video, 5).scores("q").double()
    expected = scores.sigmoid() if model == "blip2" else (100 * (scores - scores.max())).exp()
    assert given[0] == pytest.approx(expected.numpy(), rel=1e-3)
    starts = [start / 5 for start in wfs_sb.segment_starts(given[0])]
    assert [event.start_seconds for event in found.events] == pytest.approx(starts) and len(starts) > 1


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pywt", None)
    with pytest.raises(BackendError, match="wfs-sb needs pywt; install the baselines extra"):
        select_from_signals(*waves(20), 4, kernels="reference", method="wfs-sb")


def test_the_libraries_are_imported_only_when_it_picks():
    code = "import sys, efs_fast.methods; print({'pywt', 'scipy.signal'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
