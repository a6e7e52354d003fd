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
from efs_engines.cpu_rows import Rows, by_rows
from efs_engines.export import OPSET, export_onnx
from efs_engines.graph import Graph, Probes, Run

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


def identity(device: torch.device) -> str:
    return f"onnxruntime {_onnxruntime(device).__version__}, opset {OPSET}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    export_onnx(graph, precision, probes[0], folder / _FILE)


def load(graph: Graph, precision: str, device: torch.device, folder: Path) -> Run:
    ort = _onnxruntime(device)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    rows = device.type == "cpu" and by_rows(graph)
    options.intra_op_num_threads = 1 if rows else torch.get_num_threads()
    # Each session has its own threads. Idle ones would spin on cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda":
        ort.preload_dlls()  # the CUDA and cuDNN that came with torch
        providers.insert(
            0,
            (_CUDA, {"device_id": device.index, "use_tf32": 0, "arena_extend_strategy": "kSameAsRequested"}),
        )
    with _translated():
        session = ort.InferenceSession(str(folder / _FILE), options, providers, enable_fallback=0)
    # Even so, ONNX Runtime moves to the CPU with only a log line if the GPU's libraries do not load.
    if device.type == "cuda" and _CUDA not in session.get_providers():
        raise EngineError("ONNX Runtime could not start on the GPU; check its CUDA and cuDNN libraries")
    run = _Session(session, list(graph.inputs), device)
    return Rows(run, graph) if rows else run


@contextmanager
def _translated() -> Iterator[None]:
    """ONNX Runtime's errors share no base class, and running out of memory has none of its own."""
    try:
        yield
    except Exception as error:
        full = any(sign in str(error) for sign in ("Failed to allocate memory", "out of memory"))
        raise (torch.OutOfMemoryError if full else EngineError)(str(error)) from error


class _Session:
    def __init__(self, session: Any, names: list[str], device: torch.device) -> None:
        self._session, self._names, self._device = session, names, device
        (output,) = session.get_outputs()
        self._row_shape, self._dtype = output.shape[1:], _OUTPUT_TYPES[output.type]

    def __call__(self, *inputs: Tensor) -> Tensor:
        inputs = tuple(tensor.contiguous() for tensor in inputs)
        output = torch.empty(len(inputs[0]), *self._row_shape, dtype=self._dtype, device=self._device)
        binding = self._session.io_binding()
        for name, tensor in zip(self._names, inputs, strict=True):
            binding.bind_input(name, *self._describe(tensor))
        binding.bind_output("output", *self._describe(output))
        if self._device.type == "cuda":
            # ONNX Runtime works on its own stream, and waits for it before it returns.
            torch.cuda.current_stream(self._device).synchronize()
        with _translated():
            self._session.run_with_iobinding(binding)
        return output

    def _describe(self, tensor: Tensor) -> tuple[Any, ...]:
        device = self._device
        return (
            device.type,
            device.index or 0,
            _NUMPY_TYPES[tensor.dtype],
            tuple(tensor.shape),
            tensor.data_ptr(),
        )
