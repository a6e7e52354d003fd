"""The OpenVINO engine, for CPUs: FP32, BF16, or 8-bit weights and, with VNNI, 8-bit products.

Once a graph is built, it runs on NumPy arrays without torch.
"""

import os
import platform
import sys
import warnings
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Event, Lock, local
from typing import Any

import numpy as np

from efs_engines import EngineError
from efs_engines.graph import Graph, Probes, Run
from efs_engines.processor import has_bf16, model_threads

_HAS_BF16 = has_bf16() and platform.machine() == "x86_64"  # OpenVINO has none for Arm
PRECISIONS = ("fp32", "bf16", "int8") if _HAS_BF16 else ("fp32", "int8")

_FILE = "model.xml"
# Activations are scaled afresh for each group of this many values. A transformer's have outliers, and
# with groups of 128 SigLIP2's features already fall below the cosine that INT8 must reach.
_GROUP_SIZE = 32
# Four rows at a time are quicker than one. Unlike torch, OpenVINO rounds a row alike in any batch.
_LEAST_ROWS_PER_CORE = 4
_first_process_id = cache(os.getpid)  # of the process that first compiled a model
_setup_lock, _has_run = Lock(), Event()


@cache
def _openvino() -> Any:
    """Import OpenVINO without its telemetry, or raise `EngineError` if that fails."""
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


def identity(device: str) -> str:
    """Return the OpenVINO version and the processor's name, or raise `EngineError` if it cannot run here."""
    if device != "cpu":
        raise EngineError("it runs on a CPU; use device cpu")
    ov = _openvino()
    processor = _core().get_property("CPU", "FULL_DEVICE_NAME").strip()  # it decides the INT8 arithmetic
    return f"OpenVINO {ov.__version__.partition('-')[0]}, {processor}"


def build(graph: Graph, precision: str, probes: Probes, folder: Path) -> None:
    """Convert the graph to an OpenVINO model in `folder`, with 8-bit weights for `int8`."""
    ov = _openvino()
    shapes = [ov.PartialShape([-1, *tensor.shape[1:]]) for tensor in probes[0]]
    module = graph.module("fp32")
    try:
        with warnings.catch_warnings(action="ignore"):  # they concern only the tracer's internals
            model = ov.convert_model(module, example_input=probes[0], input=shapes)
    except Exception as error:  # the converter's errors share no base class
        raise EngineError(str(error)) from error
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


def load(graph: Graph, precision: str, device: str, folder: Path) -> Run:
    """Compile the model in `folder` for this CPU, and return a function that runs it."""
    threads = model_threads()
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": _GROUP_SIZE if precision == "int8" else 0,
        "INFERENCE_NUM_THREADS": threads,
        "NUM_STREAMS": threads if graph.by_rows else 1,
        "ENABLE_CPU_PINNING": False,  # other models and the decoders use the same cores
    }
    per_thread = local()

    @cache
    def compiled(process_id: int) -> Any:  # a forked child has none of the threads that run its parent's
        # OpenVINO would hand a child any idle pool of its parent's that has the same size.
        in_a_child = (
            {} if process_id == _first_process_id() else {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1}
        )
        return _core().compile_model(folder / _FILE, "CPU", settings | in_a_child)

    compiled(os.getpid())

    def run(*inputs: Any) -> Any:
        if getattr(per_thread, "process_id", None) != os.getpid():
            with _setup_lock:
                per_thread.request = compiled(os.getpid()).create_infer_request()
            per_thread.process_id = os.getpid()
        # OpenVINO's bindings set themselves up at first use, and deadlock if two threads do so together.
        with nullcontext() if _has_run.is_set() else _setup_lock:
            output = per_thread.request.infer(list(map(np.ascontiguousarray, inputs)))[0]
            _has_run.set()
        return output if isinstance(inputs[0], np.ndarray) else import_module("torch").from_numpy(output)

    if not graph.by_rows:
        return run
    from efs_engines.cpu_rows import Rows

    return Rows(run, max(graph.rows_per_core, _LEAST_ROWS_PER_CORE))
