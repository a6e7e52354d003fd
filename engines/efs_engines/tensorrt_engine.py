"""The TensorRT engine. It reads and writes torch's own memory, on a stream of its own."""

import hashlib
from pathlib import Path
from threading import Lock

import torch
from torch import Tensor

from efs_engines import INSTALL_GPU, EngineError
from efs_engines.export import OPSET, export_onnx
from efs_engines.graph import Graph, Probes, Run
from efs_engines.tensorrt_build import build_engine, ensure, library, logger

_FILE = "model.engine"
_ALIGNMENT = 256


PRECISIONS = ("fp32", "fp16")


def identity(device: str) -> str:
    """Return the TensorRT version and the opset, or raise `EngineError` if it cannot run on `device`."""
    trt = library()
    if device == "cpu":
        raise EngineError("it needs a CUDA device")
    if trt.__name__ == "tensorrt_rtx" and torch.cuda.get_device_capability(device)[0] in (9, 10):
        raise EngineError(f"TensorRT-RTX does not support this GPU; {INSTALL_GPU}")
    return f"{trt.__name__} {trt.__version__}, opset {OPSET}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Export the graph and compile it to an engine file in `folder`.

    The timing cache goes beside `folder`, so that builds for the same GPU and TensorRT version share it.
    """
    onnx = folder / "model.onnx"
    export_onnx(graph, precision, probes[0], onnx)
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else ""
    timing_key = hashlib.sha256(f"{library().__name__} {library().__version__} {gpu}".encode()).hexdigest()[
        :32
    ]
    (folder / _FILE).write_bytes(build_engine(onnx, graph.inputs, folder.parent / f"{timing_key}.timing"))
    for file in folder.glob("model.onnx*"):
        file.unlink()  # the engine has its own copy of the weights


def load(graph: Graph, precision: str, device: str, folder: Path) -> Run:
    """Load the engine file in `folder`, and return a function that runs it on `device`."""
    return _Context(folder / _FILE, list(graph.inputs), torch.device(device))


class _Context:
    """Runs a TensorRT engine on torch tensors. Threads take turns, as they share one execution context."""

    def __init__(self, path: Path, names: list[str], device: torch.device) -> None:
        trt = library()
        self._names, self._device, self._lock = names, device, Lock()
        self._runtime = trt.Runtime(logger())
        self._engine = ensure(self._runtime.deserialize_cuda_engine(path.read_bytes()), "load the engine")
        # Scratch memory comes from torch for each call: engines share it, and it shrinks with the batch.
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._context = ensure(self._engine.create_execution_context(strategy), "create a context")
        self._dtype = {trt.float32: torch.float32, trt.float16: torch.float16}[
            self._engine.get_tensor_dtype("output")
        ]
        self._stream = torch.cuda.Stream(device)  # on the default stream, TensorRT waits for the whole device

    def __call__(self, *inputs: Tensor) -> Tensor:
        context = self._context
        tensors = dict(zip(self._names, map(_addressable, inputs), strict=True))
        with self._lock, torch.cuda.device(self._device):
            for name, tensor in tensors.items():
                ensure(
                    context.set_input_shape(name, tuple(tensor.shape)), f"take {name} of shape {tensor.shape}"
                )
            shape, scratch_bytes = (
                tuple(context.get_tensor_shape("output")),
                context.update_device_memory_size_for_shapes(),
            )
            tensors["output"] = torch.empty(shape, dtype=self._dtype, device=self._device)
            scratch = torch.empty(scratch_bytes, dtype=torch.uint8, device=self._device)
            context.set_device_memory(scratch.data_ptr(), scratch_bytes)
            for name, tensor in tensors.items():
                ensure(context.set_tensor_address(name, tensor.data_ptr()), f"bind {name}")
            # These tensors belong to the caller's stream. It waits for ours, so torch cannot reuse their
            # memory while the engine runs.
            caller_stream = torch.cuda.current_stream()
            self._stream.wait_stream(caller_stream)
            queued = context.execute_async_v3(self._stream.cuda_stream)
            caller_stream.wait_stream(self._stream)
            ensure(queued, "run the engine")
        return tensors["output"]


def _addressable(tensor: Tensor) -> Tensor:
    """Return the tensor contiguous and aligned as TensorRT needs it, copying it only if it is not."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % _ALIGNMENT else tensor
