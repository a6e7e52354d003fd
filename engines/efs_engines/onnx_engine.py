"""The ONNX Runtime engine. It reads and writes torch's own memory, on the CPU and on CUDA alike."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from efs_engines import INSTALL_GPU, EngineError
from efs_engines.cpu_rows import Rows
from efs_engines.export import OPSET, export_onnx
from efs_engines.graph import Graph, Probes, Run
from efs_engines.processor import model_threads

PRECISIONS = ("fp32", "fp16")

_FILE = "model.onnx"
_CUDA = "CUDAExecutionProvider"
_OUTPUT_TYPES = {"tensor(float)": torch.float32, "tensor(float16)": torch.float16}
_NUMPY_TYPES = {
    torch.uint8: np.uint8,
    torch.int64: np.int64,
    torch.float16: np.float16,
    torch.float32: np.float32,
}


def _onnxruntime(device: torch.device) -> ModuleType:
    """Import ONNX Runtime, or raise `EngineError` with a remedy if it cannot run on `device`."""
    remedy = (
        f"uninstall onnxruntime and onnxruntime-gpu, which overwrite each other, then {INSTALL_GPU}"
        if device.type == "cuda"
        else "pip install onnx onnxruntime onnxscript"
    )
    if missing := [name for name in ("onnxruntime", "onnx", "onnxscript") if not find_spec(name)]:
        raise EngineError(f"it needs {', '.join(missing)}; {remedy}")
    import onnxruntime

    if device.type == "cuda" and _CUDA not in onnxruntime.get_available_providers():
        raise EngineError(f"this ONNX Runtime cannot use a GPU; {remedy}")
    return onnxruntime


def identity(device: str) -> str:
    """Return the ONNX Runtime version and the opset, or raise `EngineError` if it cannot run on `device`."""
    return f"onnxruntime {_onnxruntime(torch.device(device)).__version__}, opset {OPSET}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Export the graph to an ONNX file in `folder`."""
    export_onnx(graph, precision, probes[0], folder / _FILE)


def load(graph: Graph, precision: str, device: str, folder: Path) -> Run:
    """Open the ONNX file in `folder`, and return a function that runs it on `device`."""
    return _open(graph, torch.device(device), folder)


def _open(graph: Graph, device: torch.device, folder: Path) -> Run:
    ort = _onnxruntime(device)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    split_by_rows = device.type == "cpu" and graph.by_rows
    options.intra_op_num_threads = 1 if split_by_rows else model_threads()
    # Each session has its own threads. Idle ones would spin on cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda":
        ort.preload_dlls()  # the CUDA and cuDNN that came with torch
        providers.insert(
            0,
            (_CUDA, {"device_id": device.index, "use_tf32": 0, "arena_extend_strategy": "kSameAsRequested"}),
        )
    with _translate_errors():
        session = ort.InferenceSession(str(folder / _FILE), options, providers, enable_fallback=0)
    # If the GPU's libraries do not load, ONNX Runtime falls back to the CPU anyway, and only logs it.
    if device.type == "cuda" and _CUDA not in session.get_providers():
        raise EngineError("ONNX Runtime could not start on the GPU; check its CUDA and cuDNN libraries")
    run = _Session(session, list(graph.inputs), device)
    return Rows(run, graph.rows_per_core) if split_by_rows else run


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Turn ONNX Runtime's errors into `torch.OutOfMemoryError` or `EngineError`.

    They share no base class, and only the message shows that memory ran out.
    """
    try:
        yield
    except Exception as error:
        out_of_memory = any(sign in str(error) for sign in ("Failed to allocate memory", "out of memory"))
        raise (torch.OutOfMemoryError if out_of_memory else EngineError)(str(error)) from error


class _Session:
    """Runs an ONNX Runtime session directly on torch tensors, without copying them."""

    def __init__(self, session: Any, names: list[str], device: torch.device) -> None:
        self._session, self._names, self._device = session, names, device
        (output,) = session.get_outputs()
        self._row_shape, self._dtype = output.shape[1:], _OUTPUT_TYPES[output.type]

    def __call__(self, *inputs: Tensor) -> Tensor:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        output = torch.empty(len(inputs[0]), *self._row_shape, dtype=self._dtype, device=self._device)
        binding = self._session.io_binding()
        for name, tensor in zip(self._names, inputs, strict=True):
            binding.bind_input(name, *self._binding_arguments(tensor))
        binding.bind_output("output", *self._binding_arguments(output))
        if self._device.type == "cuda":
            # ONNX Runtime works on its own stream, and waits for it before it returns.
            torch.cuda.current_stream(self._device).synchronize()
        with _translate_errors():
            self._session.run_with_iobinding(binding)
        return output

    def _binding_arguments(self, tensor: Tensor) -> tuple[Any, ...]:
        device = self._device
        return (
            device.type,
            device.index or 0,
            _NUMPY_TYPES[tensor.dtype],
            tuple(tensor.shape),
            tensor.data_ptr(),
        )
