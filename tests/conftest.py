import os
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

import videos
from efs_bench import checkpoints
from efs_fast import Selector

if not torch.cuda.is_available():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"


def installed(module):
    if "-" in module:  # a distribution, where two provide the same module
        return any(distributions(name=module))
    parent = module.rpartition(".")[0]
    return (not parent or installed(parent)) and find_spec(module) is not None


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        # A job that is meant to test a GPU must not pass by skipping.
        (pytest.fail if os.environ.get("EFS_REQUIRE_CUDA") else pytest.skip)("no CUDA device")
    for marker in item.iter_markers("needs"):
        if not any(map(installed, marker.args)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{marker.args[0]} is not installed")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        ("torch", "cpu"),
        pytest.param(("onnx", "cpu"), marks=pytest.mark.needs("onnxruntime")),
        pytest.param(("openvino", "cpu"), marks=pytest.mark.needs("openvino")),
        pytest.param(("torch", "cuda"), marks=pytest.mark.cuda),
        pytest.param(("onnx", "cuda"), marks=[pytest.mark.cuda, pytest.mark.needs("onnxruntime-gpu")]),
        pytest.param(("tensorrt", "cuda"), marks=[pytest.mark.cuda, pytest.mark.needs("tensorrt")]),
    ],
    ids="-".join,
)
def backend(request):
    """Each engine on each device that it runs on, as arguments of `Selector`."""
    return dict(zip(("engine", "device"), request.param, strict=True))


@pytest.fixture(
    params=[
        "numba",
        "torch",
        "reference",
        pytest.param(
            "cuda", marks=[pytest.mark.needs("numba_cuda"), *[pytest.mark.cuda] * torch.cuda.is_available()]
        ),
    ]
)
def kernels(request):
    """Without a GPU, the CUDA kernels run in numba's simulator."""
    return request.param


@pytest.fixture
def replace_run(monkeypatch):
    """Puts `change(run, *inputs)` in place of a runner's loaded engine."""

    def patch(runner, change):
        loaded = runner.load()
        monkeypatch.setattr(runner, "loaded", replace(loaded, run=partial(change, loaded.run)))

    return patch


@pytest.fixture(scope="session")
def real_engines(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "engines"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(autouse=True)
def cache_dir(request, tmp_path, monkeypatch):
    if request.node.get_closest_marker("weights"):  # real engines take a minute to build, so these share them
        engines = request.getfixturevalue("real_engines")
        (tmp_path / "cache").mkdir()
        (tmp_path / "cache" / "efs-engines").symlink_to(engines)
    monkeypatch.setenv("EFS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder for each tiny model, by name."""
    return {
        name: getattr(checkpoints, name)(tmp_path_factory.mktemp(name))
        for name in ("dinov2", "siglip", "blip2", "clip")
    }


@pytest.fixture
def make_selector(tiny):
    with ExitStack() as stack:

        def make(**options):
            models = {"structure_model": tiny["dinov2"], "relevance_model": tiny["siglip"]}
            return stack.enter_context(Selector(**models | {"device": "cpu", "engine": "torch"} | options))

        yield make


@pytest.fixture
def video(tmp_path):
    """Three scenes of four seconds."""
    return videos.write(tmp_path / "video.mp4", 120, rate=10)


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parent.parent / "examples" / "scenes.mp4"


@pytest.fixture
def embedded(replace_run):
    """Counts the frames that one of a selector's models embeds, and raises `error` after `until`."""

    def watch(selector, until=float("inf"), error=KeyboardInterrupt, role="structure"):
        counts = []

        def run(model, pixels):
            if sum(counts) >= until:
                raise error
            counts.append(len(pixels))
            return model(pixels)

        replace_run(selector.pipeline.models.by_role[role].vision, run)
        return counts

    return watch


@pytest.fixture
def serving(tmp_path):
    """Runs the server's routes and its backlog in this process, around a selector, and yields a client."""

    @contextmanager
    def serve(selector, **changes):
        from fastapi.testclient import TestClient

        from efs_fast.server import Settings
        from efs_fast.server.backlog import Backlog
        from efs_fast.server.routes import make_app
        from efs_fast.server.service import Service

        settings = Settings("127.0.0.1", 0, None, tmp_path, tmp_path / "uploads", 1.0, 1e9, 1e9, 8, 0)
        service = Service(replace(settings, **changes))
        service.selector, service.ready, backlog = selector, True, Backlog(service)
        with TestClient(make_app(service, backlog), "http://localhost") as client:
            work = client.portal.start_task_soon(backlog.work)
            try:
                yield client
            finally:
                work.cancel()
        service.close()

    return serve
