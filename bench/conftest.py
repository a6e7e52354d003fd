"""Fixtures for the pytest-benchmark suites."""

import pytest
import torch


def pytest_addoption(parser):
    """Add the `--models` option, which chooses the models for the engine benchmarks."""
    parser.addoption("--models", choices=["lite", "paper", "tiny"], default="lite", help="for the engines")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Run a benchmark on the CPU and on CUDA, skipping CUDA if there is no GPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def timed(benchmark, device):
    """Provide `measure(group, function, *arguments)`, which benchmarks a function.

    It warms the function up first, and each timed call waits for the device to finish.
    """

    def measure(group, function, *arguments):
        def run():
            result = function(*arguments)
            if device == "cuda":
                torch.cuda.synchronize()
            return result

        if not benchmark.disabled:
            run()
        benchmark.group = f"{group}, {device}"
        return benchmark(run)

    return measure
