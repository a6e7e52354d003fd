"""Runs torch modules on a chosen engine: tensors in, tensors out. Importing this loads no torch."""

import os

# ONNX Runtime reports usage to its maker unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

ENGINES = {
    "torch": "efs_engines.torch_engine",
    "onnx": "efs_engines.onnx_engine",
    "tensorrt": "efs_engines.tensorrt_engine",
    "openvino": "efs_engines.openvino_engine",
}
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
INSTALL_GPU = 'install the gpu extra (in a clone of efs-fast: pip install ".[gpu]")'


class EngineError(RuntimeError):
    """An engine that cannot run here, or cannot be built."""


class SelfCheckError(EngineError):
    """An engine whose answers differ from the plain model's."""
