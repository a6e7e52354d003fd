import os
import shutil
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from efs_kernels import KernelError, Params, Picks, choose_kernels, load_kernels, reference


def at(*degrees):
    """Unit vectors in a plane: the cosine of two is that of the angle between them."""
    radians = np.radians(degrees)
    return np.stack([np.cos(radians), np.sin(radians)], axis=1)


def run(name, features, relevance, **params):
    return load_kernels(name).select(features, relevance, Params(**params))


# Cases worked out on paper


def test_curve_weights_near_neighbours_more():
    f = at(0, 0, 90, 90, 60)
    c30 = np.sqrt(3) / 2
    assert reference.curve(f, 3) == pytest.approx([1, 1 / 2, 1 / 2, (1 + c30) / 2, c30])
    wide = [2 / 3, 2 / 5, (2 + c30) / 6, (2 + 2 * c30) / 5, c30]
    assert reference.curve(f, 5) == pytest.approx(wide)


def test_minima_take_the_start_of_a_plateau_and_ignore_rounding():
    assert reference.minima(np.array([0, 1, 0.5, 0.5, 1, 1 - 5e-6, 1, 0.2, 0.1])) == [2]
    assert reference.minima(np.array([1, 0.5, 0.5 - 5e-6, 1])) == [1]


def test_a_minimum_cuts_on_its_weaker_side():
    assert reference.boundaries(at(0, 80, 90), [1]) == [0, 1]
    assert reference.boundaries(at(0, 10, 90), [1]) == [0, 2]
    assert reference.boundaries(at(0, 45, 90), [1]) == [0, 1]


def test_passes_restart_from_loose_and_end_at_one():
    assert reference.passes(0.5, 0.62, 0.1) == pytest.approx([0.5, 0.6, 0.62, 0.72, 0.82, 0.92, 1])
    assert reference.passes(1.0, 1.0, 0.05) == [1.0]


def test_thresholds_count_anchors_and_use_the_population_deviation():
    # Highest cosines 1, 1, 0, 0: mean 0.5, deviation 0.5.
    assert reference.thresholds(at(0, 0, 90, 90), [0], 0.5) == pytest.approx((0.25, 0.75))
    assert reference.thresholds(at(0, 0, 90, 90), [0], 3) == (0, 1)


def test_three_scenes_get_their_most_relevant_frames(kernels):
    picks = run(kernels, at(0, 0, 0, 90, 90, 90, 180, 180, 180), [1, 3, 2, 5, 5, 4, 0, 0, 1], k=3)
    assert (picks.event_starts, picks.indices) == ([0, 3, 6], [1, 3, 8])
    assert picks.roles == ["anchor"] * 3


def test_a_merged_mean_is_over_all_its_frames(kernels):
    # 0 (nine frames) and 20 (three) merge first, to 5 degrees: 35 from -30, nearer than 20 + 18 = 38
    # between the last two. The mean of their means, 10 degrees, would be 40 away.
    f = at(*[-30] * 3, *[0] * 9, *[20] * 3, *[120] * 3, *[158] * 3)
    assert run(kernels, f, np.zeros(21), k=4).event_starts == [0, 3, 15, 18]
    assert run(kernels, f, np.zeros(21), k=3).event_starts == [0, 15, 18]


def test_equally_alike_pairs_merge_from_the_left(kernels):
    f = at(*[0] * 3, *[40] * 3, *[79.9999] * 3)
    assert run(kernels, f, np.zeros(9), k=9, events=2).event_starts == [0, 6]


def test_refinement_prefers_new_content_then_relaxes(kernels):
    # Cosines to the anchor: 1, .985, .5, .342, 0, so strict = .373 and loose = .758.
    # At .373, 70 degrees is the most relevant that is far enough. The rest are within 20 degrees
    # of a pick (cosine .940), past loose: 90 gets in at .958. At 1, 10 beats 60 on relevance.
    f, r = at(0, 10, 60, 70, 90), [5, 4, 3, 2, 1]
    assert run(kernels, f, r, k=2, events=1).indices == [0, 3]
    assert run(kernels, f, r, k=3, events=1).indices == [0, 3, 4]
    picks = run(kernels, f, r, k=4, events=1)
    assert (picks.indices, picks.roles) == ([0, 1, 3, 4], ["anchor", "refined", "refined", "refined"])


def test_a_constant_video_is_filled_by_distance(kernels):
    # Anchor 0, then 9, then 4 (tied with 5), then 2 (tied with 6 and 7).
    picks = run(kernels, np.ones((10, 4)), np.zeros(10), k=4)
    assert (picks.indices, picks.roles) == ([0, 2, 4, 9], ["anchor", "fill", "fill", "fill"])


# Every implementation against the reference


def video(kind, rng, longest):
    n, width = int(rng.integers(2, longest)), int(rng.choice([2, 7, 48]))
    if kind == "single":
        n = 1
    scenes = rng.normal(size=(n, width)) + rng.choice([0, 2])
    if kind == "constant":
        features = scenes[np.zeros(n, int)]
    elif kind == "runs":
        features = scenes[np.cumsum(rng.random(n) < 0.25) % min(n, 5)]
    elif kind == "drift":
        features = 5 + np.cumsum(scenes * 0.02, axis=0)
    else:
        features = scenes[np.cumsum(rng.random(n) < 0.15) % n] + 0.2 * rng.normal(size=(n, width))
    relevance = rng.normal(size=n).round(rng.choice([0, 6]))
    dtype = rng.choice([np.float32, np.float64])
    params = {
        "k": int(rng.choice([1, 3, 8, 16, 64, n, n + 5])),
        "events": int(rng.choice([1, 4, 10, 100])),
        "alpha": rng.choice([0, 0.1, 0.5, 4]),
        "delta": rng.choice([0.003, 0.05, 0.3, 1]),
        "window": int(rng.choice([3, 3, 5, 7, 99])),
    }
    return (features * rng.uniform(0.1, 9, (n, 1))).astype(dtype), relevance.astype(dtype), params


@pytest.mark.parametrize("kind", ["scenes", "drift", "runs", "constant", "single"])
def test_kernels_make_the_reference_picks(kind, kernels):
    simulated = kernels == "cuda" and not torch.cuda.is_available()
    for seed in range(12 if simulated else 1 if kernels == "reference" else 120):
        features, relevance, params = video(kind, np.random.default_rng(seed), 30 if simulated else 140)
        expected = run("reference", features, relevance, **params)
        assert len(set(expected.indices)) == min(params["k"], len(features))
        signals = (features, relevance) if seed % 2 else (torch.tensor(features), torch.tensor(relevance))
        assert run(kernels, *signals, **params) == expected, seed


@pytest.mark.cuda
@pytest.mark.parametrize("kind", ["scenes", "drift", "runs", "constant", "single"])
def test_kernels_make_the_same_picks_from_a_gpu(kind, kernels):
    for seed in range(4 if kernels == "reference" else 60):
        features, relevance, params = video(kind, np.random.default_rng(seed), 140 if seed < 50 else 5000)
        tensors = torch.tensor(features, device="cuda"), torch.tensor(relevance, device="cuda")
        assert run(kernels, *tensors, **params) == run("numba", features, relevance, **params), seed


_COMPILE = """
from cuda.bindings import nvjitlink
from numba import cuda, float64, int64
from efs_kernels import cuda_kernels as k
# numba asks the current device which architecture to compile device functions for.
cuda.dispatcher.get_current_device = lambda: type("Card", (), {"compute_capability": (8, 0)})
F, F2, I = float64[::1], float64[:, ::1], int64[::1]
for kernel, signature in [
    (k.curve, (F2, int64, F, F)),
    (k.cut, (F, F, I, I)),
    (k.sum_events, (F2, I, I, F2)),
    (k.merge, (F2, F, F, I, I, I, F, int64, I)),
    (k.meet_anchors, (F2, int64, I, F)),
    (k.refine, (F2, F, F, I, int64, float64, float64, I)),
]:
    for major in (8, 9):
        ptx = cuda.compile_ptx(kernel.py_func, signature, cc=(major, 0))[0].encode()
        linker = nvjitlink.create(2, [f"-arch=sm_{major}0", "-maxrregcount=64"])
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, ptx, len(ptx), "kernel")
        nvjitlink.complete(linker)
        print(nvjitlink.get_linked_cubin_size(linker))
"""


@pytest.mark.needs("numba_cuda")
def test_the_cuda_kernels_compile_for_a100_and_h100():
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0"}
    sizes = subprocess.check_output([sys.executable, "-c", _COMPILE], env=environment).split()
    assert len(sizes) == 12 and min(map(int, sizes)) > 1000


@pytest.mark.needs("numba_cuda")
@pytest.mark.parametrize("fault", ["numpy", "picks"])
def test_cuda_kernels_that_fail_their_check_are_an_error(fault, monkeypatch):
    monkeypatch.setattr(torch, "tensor", partial(lambda real, x, device=None, **_: real(x), torch.tensor))
    if fault == "numpy":
        monkeypatch.setattr(np, "__version__", "2.5.1")
    else:
        monkeypatch.setattr(load_kernels("cuda"), "select", lambda *_: Picks([0], ["anchor"], [0]))
    message = {"numpy": "does not work with NumPy 2.5.1", "picks": "picks differ"}[fault]
    with pytest.raises(KernelError, match=message):
        choose_kernels.__wrapped__("cuda", "cuda:0")


def run_in_a_copy(program, folder, writable):
    """Run `program` on a copy of the kernels in `folder`, with no home to write to, and return its output."""
    package = folder / "efs_kernels"
    shutil.copytree(Path(reference.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file where a folder is needed stops even root, which ignores permissions.
    home = folder / "home"
    home.touch()
    if not writable:
        (package / "__pycache__").touch()
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(home))
    environment |= {"PYTHONPATH": str(folder), "NUMBA_ENABLE_CUDASIM": "0"}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=folder, text=True)


@pytest.mark.parametrize("writable", [True, False])
def test_numba_kernels_run_whether_or_not_they_can_be_cached(writable, tmp_path):
    program = "import numpy; from efs_kernels.numba_kernels import _dot; print(_dot(*numpy.ones((2, 3))))"
    assert run_in_a_copy(program, tmp_path, writable) == "3.0\n"
    assert any(tmp_path.rglob("*.nbi")) == writable


@pytest.mark.needs("numba_cuda")
def test_cuda_kernels_load_from_a_read_only_install(tmp_path):
    program = "import sys, unittest.mock; sys.modules['torch'] = unittest.mock.MagicMock(); "  # saves seconds
    program += "from efs_kernels.cuda_kernels import refine; print(refine.targetoptions['max_registers'])"
    assert run_in_a_copy(program, tmp_path, writable=False) == "64\n"


def test_signals_are_left_as_they_were(kernels):
    features, relevance = torch.rand(20, 4, dtype=torch.float64), torch.rand(20, dtype=torch.float64)
    before = features.clone(), relevance.clone()
    array = features.numpy()
    run(kernels, features, relevance, k=4)
    run(kernels, array, relevance.numpy(), k=4)
    assert torch.equal(features, before[0]) and torch.equal(relevance, before[1])
    assert array.flags.writeable


class Watch(TorchDispatchMode):
    """Counts the operations that make a host wait for a GPU, and notes the largest tensor."""

    waits = largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.waits += any(op in str(func) for op in ("item", "_local_scalar", "nonzero", "masked_select"))
        if isinstance(result, torch.Tensor):
            self.largest = max(self.largest, result.numel())
        return result


def test_torch_kernels_neither_wait_per_pick_nor_build_a_square_matrix(monkeypatch):
    watch = Watch()
    for name in ("tolist", "numpy"):  # these bypass the dispatcher

        def counted(tensor, method=getattr(torch.Tensor, name)):  # noqa: B008
            watch.waits += 1
            return method(tensor)

        monkeypatch.setattr(torch.Tensor, name, counted)
    with watch:
        run("torch", torch.randn(2000, 8), torch.randn(2000), k=900, events=600)
    assert watch.waits == 5
    assert watch.largest <= 2000 * 64


def test_numba_kernels_need_less_memory_than_the_features():
    features = np.random.default_rng(0).normal(size=(20_000, 256)).astype(np.float32)
    run("numba", features[:50], features[:50, 0], k=4)
    tracemalloc.start()
    run("numba", features, features[:, 0], k=64)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < peak < features.nbytes


@pytest.mark.parametrize(
    ("features", "relevance", "message"),
    [
        ([[1, 0], [np.nan, 1]], [0, 1], "features hold NaN or infinity at candidate 1"),
        ([[np.inf, 0], [0, 1]], [0, 1], "features hold NaN or infinity at candidate 0"),
        ([[1, 0], [0, 0]], [0, 1], "all zero"),
        ([[1, 0], [0, 1]], [0, np.nan], "relevance is NaN or infinite at candidate 1"),
        ([[1, 0], [0, 1]], [0], "must hold 2 scores"),
        ([1, 0], [0, 1], "N x D"),
        (np.empty((0, 3)), [], "N x D"),
        ([["a"]], [0], "real numbers"),
        ([[1, 2], [3]], [0, 1], "real numbers"),
    ],
)
def test_bad_signals_are_refused(kernels, features, relevance, message):
    with pytest.raises(KernelError, match=message):
        run(kernels, features, relevance)
