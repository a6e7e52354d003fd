"""The ONNX Runtime engine. It reads and writes torch's own memory, on the CPU and on CUDA alike."""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.export import OPSET, export_onnx
from efs_engines.graph import Graph, Probes, Run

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
        "install onnx, onnxscript and onnxruntime-gpu (with no plain onnxruntime beside it)"
        if device.type == "cuda"
        else 'install the extra: pip install ".[onnx]"'
    )
    if missing := [name for name in ("onnxruntime", "onnx", "onnxscript") if not find_spec(name)]:
        raise EngineError(f"the onnx engine needs {', '.join(missing)}; {remedy}")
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
    options.intra_op_num_threads = torch.get_num_threads()
    # Each session has its own threads. Idle ones would spin on cores that the next stage needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda":
        providers.insert(0, (_CUDA, {"device_id": device.index, "use_tf32": 0}))
    session = ort.InferenceSession(str(folder / _FILE), options, providers)
    # ONNX Runtime moves to the CPU with only a log line, at the start or after a failed run.
    session.disable_fallback()
    if device.type == "cuda" and _CUDA not in session.get_providers():
        raise EngineError("ONNX Runtime could not start on the GPU; check its CUDA and cuDNN libraries")
    return _Session(session, list(graph.inputs), device)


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
