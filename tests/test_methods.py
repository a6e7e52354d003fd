"""The rivals and ablations. Each case's working is in its comments."""

import json
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from typer.testing import CliRunner

import videos
from efs_bench.cli import app as bench
from efs_bench.quality.montage import RATE, Clip, Shot, plan_shots
from efs_bench.quality.scoring import marks
from efs_bench.selection import made_up_signals
from efs_bench.signals import signals_of
from efs_fast import ArgumentError, Selector, sample_frames, select_from_signals
from efs_fast.methods import METHODS
from efs_fast.methods.efs import DETECTORS
from efs_fast.methods.interface import Candidates, Evidence, run_rounds
from efs_fast.methods.parameters import resolve_parameters
from efs_fast.methods.signals import picks_from_signals
from efs_kernels import Params, Picks, ablations, baselines, load_kernels

pytestmark = pytest.mark.usefixtures("quick_loading")


def at(*degrees):
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=1)


def picks(f, r, k, **parameters):
    return picks_from_signals(f, r, "reference", k=k, **{"method": "efs"} | parameters)


def by_score(method, r, k):
    found = picks(np.ones((len(r), 1)), np.array(r, float), k, method=method)
    return dict(zip(found.indices, found.roles, strict=True))


def test_uniform_takes_the_middles_of_equal_parts():
    # The parts are 2.5 long, with middles at 1.25, 3.75, 6.25 and 8.75.
    assert list(by_score("uniform", range(10), 4)) == [1, 3, 6, 8]


def test_topk_breaks_ties_to_the_earlier_frame_and_ranks_on_logits():
    assert list(by_score("topk", [1, 5, 3, 5, 3], 3)) == [1, 2, 3]
    saturated = Evidence(at(0, 0), scores=[30.0, 40.0], display_scores=[1.0, 1.0])
    assert run_rounds(METHODS["topk"]().select(Candidates(2, None, None), 1), saturated.answer).indices == [1]


def test_mmr():
    # r rescales to 1, 0.9, 0.6, 0.2, 0, and frame 0 goes first. Twice the objective is then 0.9 - 1,
    # 0.6 - 0.5, 0.2 - 0 and 0 + 0.17, so 3. With that, frame 1 has -0.1, frame 2 has 0.6 - 0.87,
    # and frame 4 has 0 - 0.98, so 1.
    f, r = at(0, 0, 60, 90, 100), [0.20, 0.19, 0.16, 0.12, 0.10]
    assert [select_from_signals(f, r, k, method="mmr") for k in (2, 3)] == [[0, 3], [0, 1, 3]]


def test_bolt():
    # r rescales to 0, 1/2, 1, 0, 1/2, 1/2, 0, 0, with cubes of 0, 1, 8, 0, 1, 1, 0, 0 eighths: from frame 1,
    # a CDF of 1, 9, 9, 10, 11 elevenths. The levels 0.2, 0.35, ... 0.8 are all below 9/11, and so give
    # frame 2. The fill takes 7 (five away), then 0 and 4 (two away), then 1.
    r = [2, 3, 4, 2, 3, 3, 2, 2]
    assert by_score("bolt", r, 5) == {0: "fill", 1: "fill", 2: "picked", 4: "fill", 7: "fill"}
    # With k = 6 the last level is 5/6, which is past 9/11 and not past 10/11.
    assert [i for i, role in by_score("bolt", r, 6).items() if role == "picked"] == [2, 4]
    # Equal scores weigh the same. The levels 1/3, 1/2 and 2/3 are reached after 4, 6 and 8 of 12 frames.
    assert by_score("bolt", [7] * 12, 3) == dict.fromkeys([3, 5, 7], "picked")


def test_aks():
    # Four peaks in 32: their mean is 1 and all frames' is 0.125. The gap is over 0.8, so there is no split.
    assert list(by_score("aks", [1] * 4 + [0] * 28, 4)) == [0, 1, 2, 3]
    # A ramp never has such a gap. It is split to depth log2(4) = 2, and each quarter gives its best.
    assert list(by_score("aks", range(16), 4)) == [3, 7, 11, 15]
    # Whole, the gap is 1 - (4 + 12.4) / 64 = 0.74. The left half's is 1 - 4 / 32, so it gives 4 / 2 frames.
    # The right half, a ramp from 0 to 0.775, is split again.
    assert list(by_score("aks", [1] * 4 + [0] * 28 + [n / 40 for n in range(32)], 4)) == [0, 1, 47, 63]
    # k = 3 allows depth 1, where each half gives floor(3 / 2). The fill takes the frame farthest from both.
    assert by_score("aks", range(16), 3) == {0: "fill", 7: "picked", 15: "picked"}


def test_kfc_greedy_search_and_its_moves():
    s = np.zeros((12, 12))
    # N > 4k keeps 12 / 4 nodes: 2, 6 and 10. Node 6 has the largest diagonal, and 10 the larger pair with it.
    # Then 6 moves to 5, as 5 and 10 score more, and 10 to 11, as 5 and 11 do. 0 is out of reach.
    for i, j, value in [(6, 6, 2), (0, 0, 9), (2, 6, 1), (6, 10, 2), (5, 10, 3), (5, 11, 4), (0, 5, 9)]:
        s[i, j] = s[j, i] = value
    assert baselines.kfc_search(lambda rows, columns: s[np.ix_(rows, columns)], 12, 2) == [5, 11]


def test_kfc_pairs_and_their_low_rank(monkeypatch):
    f, r = at(0, 0, 90, 180), np.array([0.1, 0.3, 0.2, 0.0])
    # Frame 1 has the largest diagonal. Its pairs are 0.1 + 1/e, 0.3 + 1 and 0.3 + e, so frame 3 joins it.
    monkeypatch.setattr(baselines, "_KFC_MOST_FACTORED", 3)
    assert select_from_signals(f, r, 2, method="kfc") == [1, 3]
    monkeypatch.undo()
    seen = []
    monkeypatch.setattr(
        baselines, "kfc_search", lambda scores, *_: seen.append(scores(range(4), range(4))) or [0]
    )
    select_from_signals(f, r, 2, method="kfc")
    e = np.e
    upper = np.array(
        [[0.1, 0.1 + 1 / e, 1.1, 0.1 + e], [0, 0.3, 1.3, 0.3 + e], [0, 0, 0.2, 1.2], [0, 0, 0, 0]]
    )
    u, values, v = np.linalg.svd(upper + upper.T)
    assert np.allclose(seen[0], values[0] * np.outer(u[:, 0], v[0]))
    assert np.allclose(baselines.low_rank(np.diag([1.0, -3, 2]), 2), np.diag([0, -3, 2]))


# Three scenes, of which the last is like the first.
SCENES = at(0, 10, 20, 90, 100, 110, 2, 12, 25)
SCORES = np.array([0.9, 0.1, 0.8, 0.2, 0.3, 0.4, 0.5, 0.6, 0.0])


def test_swapped_anchors_and_refinement():
    assert picks(SCENES, SCORES, 3).indices == [0, 5, 7]
    assert picks(SCENES, SCORES, 3, anchor="centre").indices == [1, 4, 7]
    # Frame 2 is 8 degrees from a pick, 4 is 10, and 3 is 20: cosines 0.990, 0.985 and 0.940.
    for threshold, added, role in [(0.995, 2, "refined"), (0.987, 4, "refined"), (0.95, 3, "refined")]:
        found = picks(SCENES, SCORES, 4, threshold=threshold)
        assert found.roles[found.indices.index(added)] == role
    assert picks(SCENES, SCORES, 4, threshold=0.6).roles == ["anchor", "fill", "anchor", "anchor"]


@pytest.mark.needs("sklearn")
def test_a_cluster_that_comes_back_has_one_anchor():
    found = picks(SCENES, SCORES, 2, partition="clustered")
    assert (found.indices, found.event_starts) == ([0, 5], [0, 3, 6])


@pytest.mark.parametrize("step", ["partition", "anchor"])
def test_random_steps_follow_their_seed(step):
    f, r = made_up_signals(200, 8)
    first, again, other = (picks(f, r, 10, **{step: "random"}, seed=seed) for seed in (1, 1, 2))
    assert first == again != other and len(first.event_starts) == first.roles.count("anchor") == 10
    assert (first.event_starts == other.event_starts) == (step == "anchor")


@pytest.mark.parametrize("count", [1, 2, 9, 150])
@pytest.mark.parametrize("k", [1, 4, 40])
def test_unswapped_steps_are_efs(count, k):
    f, r = made_up_signals(count, 8)
    f, params = f / np.linalg.norm(f.astype(float), axis=1, keepdims=True), Params(k)
    events = ablations.minima(f, params, None)
    assert ablations.select(f, r, params, events, "relevance", None, None) == picks(f, r, k)


WAYS = [
    *({"method": method} for method in METHODS if method != "wfs-sb"),
    pytest.param({"method": "wfs-sb"}, marks=pytest.mark.needs("pywt")),
    {"partition": "random", "anchor": "random", "threshold": 0.0},
    pytest.param({"partition": "clustered", "anchor": "centre"}, marks=pytest.mark.needs("sklearn")),
]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_every_way_gives_exactly_min_k_n_distinct_frames(way):
    for count in (1, 2, 3, 5, 17, 70):
        for f, r in [made_up_signals(count, 8), (np.ones((count, 3)), np.zeros(count))]:
            for k in (1, 2, 3, 5, 16, 33, 64):
                found = select_from_signals(f, r, k, **way)
                assert found == sorted(set(found) & set(range(count))) and len(found) == min(k, count)


@pytest.mark.parametrize(
    "wrong",
    [
        {"method": "best"},
        {"method": "topk", "anchor": "centre"},
        {"threshold": float("nan")},
        {"seed": -1},
        pytest.param({"partition": "content"}, marks=pytest.mark.needs("scenedetect")),
    ],
    ids=str,
)
def test_what_makes_no_sense_is_refused(wrong):
    with pytest.raises(ArgumentError):
        select_from_signals(SCENES, SCORES, 3, **wrong)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("k", [0, -1, 2.5, True, "4"]),
        ("events", [0, None]),
        ("alpha", [-0.1, np.nan, np.inf]),
        ("delta", [0, 0.0009, 1.1, np.nan]),
        ("window", [1, 4, 101]),
    ],
)
def test_parameters_out_of_range_are_refused(name, values):
    for value in values:
        with pytest.raises(ArgumentError, match=f"^{name} must be"):
            resolve_parameters(**{name: value})


def test_another_default_step_does_not_run_the_kernels_under_its_name():
    @dataclass(frozen=True)
    class Changed(METHODS["efs"]):
        anchor: str = "centre"

    rounds = Changed().select(Candidates(len(SCORES), load_kernels("reference"), None), 3)
    assert run_rounds(rounds, Evidence(SCENES, SCORES, SCORES).answer).indices == [1, 4, 7]


@pytest.mark.parametrize(("lost_frame", "expected"), [(60, [10, 50, 100]), (30, [20, 60, 100])])
def test_uniform_gives_the_same_decodable_frames_by_every_route(lost_frame, expected, make_selector, video):
    """Its picks move only if one of them is lost: then it takes the middles of the 11 other candidates."""
    videos.zero_packet(video, lost_frame, rate=10)
    cold = make_selector(cache=False).select(video, "q", 3, method="uniform")
    warm = make_selector()
    for selection in (
        warm.index(video).select("q", 3, method="uniform"),
        warm.select(video, "q", 3, method="uniform"),
    ):
        assert (selection.frames, selection.candidates) == (cold.frames, cold.candidates)
    assert [frame.frame_index for frame in cold.frames] == expected and len(cold.images()) == 3


@pytest.mark.needs("pywt")
def test_a_selector_gives_the_rivals_probabilities(make_selector, tiny, video):
    selector = make_selector(relevance_model=tiny["blip2"])
    index = selector.index(video, 4)
    signals = signals_of(selector, video, 4)
    logits = signals.scores("q")
    for method in METHODS:
        found = selector.select(video, "q", 6, fps=4, method=method)
        if method != "efs-plus":  # which is no rival, and also looks at thumbnails
            expected = select_from_signals(signals.features, logits.sigmoid(), 6, method=method)
            assert [frame.candidate for frame in found.frames] == expected
        assert found.frames == index.select("q", 6, method=method).frames
        assert found.to_dict()["parameters"]["method"] == method


def test_uniform_needs_no_model_and_no_torch(video, tmp_path):
    flags = [
        "--method",
        "uniform",
        "--relevance-model",
        "/none",
        "-k",
        "3",
        "--json",
        "--out",
        tmp_path / "f",
    ]
    command = [sys.executable, "-Ximporttime", "-m", "efs_fast", "select", video, "q", *flags]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [(f["seconds"], f["relevance"]) for f in json.loads(done.stdout)["frames"]] == [
        (seconds, None) for seconds in (2, 6, 10)
    ]
    assert "| torch\n" not in done.stderr.replace("  ", "") and " typer\n" in done.stderr
    assert len(list(tmp_path.glob("f/*.png"))) == 3


@pytest.mark.needs("scenedetect")
@pytest.mark.parametrize("detector", DETECTORS)
def test_each_scene_detector_finds_its_cuts(detector, make_selector, tmp_path):
    def draw(n, scene):
        dark = detector == "threshold" and 38 <= n % 40 < 40 and n < 100  # it looks for fades through black
        return videos.photograph(scene) // (255 if dark else 1 + 2 * (scene == 1))

    video = videos.write(tmp_path / "v.mp4", 120, rate=10, draw=draw)
    found = make_selector().select(video, "q", 5, partition=detector)
    assert [event.start_seconds for event in found.events] == [0, 4, 8]


def test_montages_have_needles_look_alikes_and_repeats():
    clips = [Clip(f"{n}.mp4", 0, f"group {n // 3}", {}) for n in range(9)]
    shots = plan_shots(clips, 300, seed=1)
    assert shots == plan_shots(clips, 300, seed=1) != plan_shots(clips, 300, seed=2)
    needles, scenes = ([s.clip for s in shots if s.clip and s.is_needle == kind] for kind in (True, False))
    assert len(set(needles)) == len(needles) == 3 and not set(needles) & set(scenes)
    assert {c.group for c in needles} <= {c.group for c in scenes} and len(set(scenes)) < len(scenes)
    assert all(shot.frames <= 4 * RATE for shot in shots if shot.is_needle)


def test_marks():
    a, needle, b = (Clip(name, 0, name, {}) for name in "anb")
    shots = [Shot(a, 5 * RATE), Shot(None, RATE), Shot(needle, 2 * RATE, True), Shot(b, 4 * RATE)]
    # Twelve candidates: a is 0 to 4, the blank 5, the needle 6 and 7, and b the rest.
    chosen = Picks([0, 1, 5, 7], ["anchor", "refined", "anchor", "anchor"], [0, 5, 6, 9])
    found = marks(shots, needle, list(range(0, 12 * RATE, RATE)), at(*[0] * 5, 90, *[150] * 6), chosen, 1)
    assert found == pytest.approx(
        {
            "needle_recall": 1,
            "scene_coverage": 2 / 3,
            "blank_picks": 1 / 4,
            "redundancy": (1 + 1 + 0.5 + 0.5) / 4,
            "boundary_accuracy": 2 / 3,
            "brief_events": 2 / 4,
        }
    )


@pytest.mark.needs("scenedetect")
@pytest.mark.needs("pywt")
def test_the_quality_benchmark_knows_where_its_needles_are(tiny, tmp_path, monkeypatch):
    index, indexes = Selector.index, []
    monkeypatch.setattr(Selector, "index", lambda *given: indexes.append(index(*given)) or indexes[-1])
    for n in range(4):
        videos.write(tmp_path / f"{n}.mp4", 20, draw=lambda *_, n=n: videos.picture(n + 1, n)[:72])
    (tmp_path / "questions.csv").write_text("video,question\n" + "".join(f"{n}.mp4,q{n}\n" for n in range(4)))
    flags = ["--structure-model", tiny["dinov2"], "--relevance-model", tiny["siglip"], "--engine", "torch"]
    flags += ["--montages", 1, "--seconds", 30, "--no-int8", "--keep", tmp_path / "kept"]
    result = CliRunner().invoke(bench, list(map(str, ["quality", tmp_path, *flags])), catch_exceptions=False)
    assert all(
        row in result.stdout for row in [*METHODS, "efs, partition hash", "efs, 0.25 fps", "Redundancy"]
    )
    assert [index.cached for index in indexes] == [False] * 3  # or their times would mean nothing
    frames = list(sample_frames(tmp_path / "kept/montage-0.mp4", RATE))
    for line in map(json.loads, (tmp_path / "kept/questions.jsonl").read_text().splitlines()):
        start, end = (round(RATE * seconds) for seconds in line["needle_seconds"])
        showing = [f.frame_index for f in frames if videos.number(f.pixels) == int(line["clip"][0]) + 1]
        assert showing == list(range(start, end))
