"""Checks a newly built engine against the plain FP32 model on the CPU."""

import torch
from torch import Tensor

from efs_engines import SelfCheckError
from efs_engines.graph import Graph, Probes, Run

MIN_COSINE = {"fp32": 0.9999, "fp16": 0.9995, "bf16": 0.999, "int8": 0.995}
MAX_LENGTH_ERROR = 0.01
MAX_LOGIT_ERROR = {"fp32": 0.05, "fp16": 0.05, "bf16": 0.15, "int8": 0.25}


def self_check(graph: Graph, precision: str, run: Run, probes: Probes, device: str) -> None:
    """Compare an engine's outputs with those of the plain FP32 module.

    Args:
        graph: The model that the engine was built from.
        precision: The precision whose tolerances apply.
        run: Runs the engine.
        probes: The inputs to compare on.
        device: Where the engine takes its inputs.

    Raises:
        SelfCheckError: If an output has the wrong shape, is not finite, or is outside the tolerances.
    """
    plain_probes = graph.plain_probes() if graph.plain_probes else probes
    plain = graph.module("fp32")
    for inputs, plain_inputs in zip(probes, plain_probes, strict=True):
        got = run(*(tensor.to(device) for tensor in inputs))
        if problem := _difference(graph, precision, got.cpu().double(), plain(*plain_inputs).double()):
            raise SelfCheckError(f"its self-check in {precision} found that {problem}")


def _difference(graph: Graph, precision: str, got: Tensor, expected: Tensor) -> str | None:
    """Describe how `got` differs from `expected`, or return None if it is close enough."""
    if got.shape != expected.shape:
        return f"its output has shape {tuple(got.shape)}, not {tuple(expected.shape)}"
    if not got.isfinite().all():
        return "its output is not finite"
    if graph.output == "logits":
        error, limit = (got - expected).abs().max(), MAX_LOGIT_ERROR[precision]
        return None if error <= limit else f"logits are off by {error:.3f} (limit {limit})"
    got, expected = got.flatten(1), expected.flatten(1)
    cosine = torch.cosine_similarity(got, expected).min()
    if not cosine >= MIN_COSINE[precision]:
        return f"cosine to the plain model is {cosine:.5f} (needs {MIN_COSINE[precision]})"
    error = (got.norm(dim=1) / expected.norm(dim=1) - 1).abs().max()
    return None if error <= MAX_LENGTH_ERROR else f"feature lengths are off by {error:.1%}"
