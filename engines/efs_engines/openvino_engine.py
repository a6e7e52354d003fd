"""The OpenVINO engine, for CPUs: FP32, or 8-bit weights and, on processors with VNNI, 8-bit products."""

import sys
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Lock, local
from typing import Any

import numpy as np
import torch
from torch import Tensor

from efs_engines import EngineError
from efs_engines.cpu_rows import Rows, by_rows
from efs_engines.export import export_onnx
from efs_engines.graph import Graph, Probes, Run

PRECISIONS = ("fp32", "int8")

_FILE = "model.xml"
# Activations are scaled afresh for each group of this many values. A transformer's have outliers, and
# with groups of 128 SigLIP2's features already fall below the cosine that INT8 must reach.
_GROUP_SIZE = 32
_setup_lock, _has_run = Lock(), Event()


@cache
def _openvino() -> Any:
    """Import OpenVINO without its telemetry, or raise `EngineError` if that fails."""
    if missing := [name for name in ("openvino", "onnx", "onnxscript") if not find_spec(name)]:
        remedy = 'install the openvino extra (in a clone of efs-fast: pip install ".[openvino]")'
        raise EngineError(f"it needs {', '.join(missing)}; {remedy}")
    # Importing OpenVINO sends usage data unless its telemetry package seems to be missing, so hide that.
    telemetry = "openvino_telemetry"
    with _setup_lock:
        already_imported, sys.modules[telemetry] = sys.modules.get(telemetry), None  # type: ignore[assignment]
        try:
            return import_module("openvino")
        except ImportError as error:
            raise EngineError(f"OpenVINO cannot be imported: {error}") from error
        finally:
            sys.modules.pop(telemetry)
            if already_imported:
                sys.modules[telemetry] = already_imported


@cache
def _core() -> Any:
    """Return the process's one `Core`.

    Each `Core` installs a stack for signal handlers, and frees it when it is destroyed. With several, a freed
    stack stays installed, and the next Ctrl-C crashes the process.
    """
    return _openvino().Core()


def identity(device: torch.device) -> str:
    """Return the OpenVINO version and the processor's name, or raise `EngineError` if it cannot run here."""
    if device.type != "cpu":
        raise EngineError("it runs on a CPU; use device cpu")
    ov = _openvino()
    processor = _core().get_property("CPU", "FULL_DEVICE_NAME").strip()  # it decides the INT8 arithmetic
    return f"OpenVINO {ov.__version__.partition('-')[0]}, {processor}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Convert the graph to an OpenVINO model in `folder`, with 8-bit weights for `int8`."""
    ov = _openvino()
    with TemporaryDirectory(dir=folder) as scratch:
        export_onnx(graph, "fp32", probes[0], Path(scratch, "model.onnx"))
        model = _core().read_model(Path(scratch, "model.onnx"))
        if precision == "int8":
            _quantize_weights(model)
        ov.save_model(model, folder / _FILE, compress_to_fp16=False)


def _quantize_weights(model: Any) -> None:
    """Store each weight matrix as bytes, with a scale and a zero point for each output."""
    op = import_module("openvino.opset13")
    for matmul in model.get_ops():
        if matmul.get_type_name() != "MatMul":
            continue
        source = matmul.input_value(1).get_node()
        if source.get_type_name() != "Constant" or len(source.shape) != 2:
            continue
        weights = source.data if matmul.get_transpose_b() else source.data.T
        if weights.shape[1] % _GROUP_SIZE:
            continue
        low, high = weights.min(1, keepdims=True, initial=0), weights.max(1, keepdims=True, initial=0)
        scale = np.maximum((high - low) / 255, np.float32(1e-30))
        zero_point = np.rint(-low / scale)
        stored, offset = (
            op.convert(op.constant(np.ascontiguousarray(values.clip(0, 255), np.uint8)), np.float32)
            for values in (np.rint(weights / scale) + zero_point, zero_point)
        )
        restored = op.multiply(op.subtract(stored, offset), op.constant(scale))
        matmul.input(1).replace_source_output(restored.output(0))
        matmul.set_transpose_b(True)


def load(graph: Graph, precision: str, device: torch.device, folder: Path) -> Run:
    """Compile the model in `folder` for this CPU, and return a function that runs it."""
    threads = torch.get_num_threads()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # the default is BF16 where the processor has it
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": _GROUP_SIZE if precision == "int8" else 0,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads if by_rows(graph) else 1,
        "ENABLE_CPU_PINNING": False,  # other models and the decoders use the same cores
    }
    compiled = _core().compile_model(folder / _FILE, "CPU", settings)
    per_thread = local()

    def run(*inputs: Tensor) -> Tensor:
        # OpenVINO's bindings set themselves up at first use, and deadlock if two threads do so together.
        with nullcontext() if _has_run.is_set() else _setup_lock:
            if not hasattr(per_thread, "request"):
                per_thread.request = compiled.create_infer_request()
            output = per_thread.request.infer([tensor.contiguous().numpy() for tensor in inputs])[0]
            _has_run.set()
        return torch.from_numpy(output)

    return Rows(run, graph) if by_rows(graph) else run
