"""ONNX export."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor

from efs_engines.graph import Graph

OPSET = 23  # the first with attention as one operator


def export_onnx(graph: Graph, precision: str, example: tuple[Tensor, ...], path: Path) -> None:
    """Export a graph to an ONNX file in which each input's first axis may vary.

    Args:
        graph: The model to export.
        precision: `fp32` or `fp16`.
        example: Inputs to trace the model with.
        path: The file to write. The weights go beside it, under the same name plus `.data`.
    """
    exporter_logger = logging.getLogger("torch.onnx")
    level = exporter_logger.level
    exporter_logger.setLevel(logging.ERROR)  # its warnings concern only the exporter's internals
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                graph.module(precision),
                example,
                path,
                input_names=list(graph.inputs),
                output_names=["output"],
                dynamic_shapes=tuple({0: axis.name} for axis in graph.inputs.values()),
                opset_version=OPSET,
                dynamo=True,
                external_data=True,
                verbose=False,
            )
    finally:
        exporter_logger.setLevel(level)
