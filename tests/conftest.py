import os

import pytest
import torch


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
