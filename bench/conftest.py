import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--models", choices=["lite", "paper", "tiny"], default="lite", help="for the engines")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param


@pytest.fixture
def timed(benchmark, device):
    """Times a function, warmed up, until the device has finished its work."""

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
