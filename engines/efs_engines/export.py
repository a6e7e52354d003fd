"""ONNX export."""

import logging
import warnings
from pathlib import Path

import torch
from torch import Tensor

from efs_engines.graph import Graph

OPSET = 23  # the first with attention as one operator


def export_onnx(graph: Graph, precision: str, example: tuple[Tensor, ...], path: Path) -> None:
    """The weights go beside `path`, in a file of the same name plus `.data`."""
    exporter = logging.getLogger("torch.onnx")
    level = exporter.level
    exporter.setLevel(logging.ERROR)  # its notes are about its own internals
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
        exporter.setLevel(level)
