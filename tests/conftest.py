import os
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

import checkpoints
import videos
from efs_fast import Selector


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        # A job that is meant to test a GPU must not pass by skipping.
        (pytest.fail if os.environ.get("EFS_REQUIRE_CUDA") else pytest.skip)("no CUDA device")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("EFS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A folder for each tiny model, by name."""
    return {
        name: getattr(checkpoints, name)(tmp_path_factory.mktemp(name))
        for name in ("dinov2", "siglip", "blip2")
    }


@pytest.fixture
def make_selector(tiny):
    with ExitStack() as stack:

        def make(**options):
            models = {"structure_model": tiny["dinov2"], "relevance_model": tiny["siglip"], "device": "cpu"}
            return stack.enter_context(Selector(**models | options))

        yield make


@pytest.fixture
def video(tmp_path):
    """Three scenes of four seconds."""
    return videos.write(tmp_path / "video.mp4", 120, rate=10)


@pytest.fixture(scope="session")
def example():
    return Path(__file__).parent.parent / "examples" / "scenes.mp4"
