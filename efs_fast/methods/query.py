"""The per-question arguments, and selection on signals that the user brings."""

from typing import Any

from efs_fast.base.errors import ArgumentError, BackendError, check_choice, reraise
from efs_fast.base.limits import check_limit
from efs_fast.methods.recipe import Recipe, pick
from efs_kernels import KERNELS, KernelError, Params, choose_kernels, load_kernels


def check_query(question: str, k: int, **tuning: Any) -> Recipe:
    if not isinstance(question, str):
        raise ArgumentError(f"the question must be text; got {type(question).__name__}")
    if not question.strip():
        raise ArgumentError("the question is empty")
    check_limit(
        "EFS_MAX_QUESTION_CHARS",
        len(question),
        f"the question has {len(question):,} characters",
        ArgumentError,
    )
    try:
        question.encode()
    except UnicodeEncodeError:
        raise ArgumentError("the question is not valid Unicode text") from None
    with reraise(KernelError, ArgumentError):
        params = Recipe(k, **tuning)
    check_limit("EFS_MAX_K", params.k, f"k is {params.k:,}", ArgumentError)
    return params


def select_from_signals(
    features: Any,
    relevance: Any,
    k: int = Params.k,
    events: int = Params.events,
    alpha: float = Params.alpha,
    delta: float = Params.delta,
    window: int = Params.window,
    kernels: str = "auto",
    method: str = "efs",
    **steps: Any,
) -> list[int]:
    """The min(k, N) candidates that the method picks, ascending.

    `features` is N x D, at any scale; `relevance` holds N scores, of which EFS uses only the order.
    Either may be an array or a tensor. `auto` kernels work where the features are.
    """
    check_choice("kernels", kernels, KERNELS)
    with reraise(KernelError, BackendError):
        name = choose_kernels(kernels, str(features.device) if getattr(features, "is_cuda", False) else "cpu")
    with reraise(KernelError, ArgumentError):
        recipe = Recipe(k, events, alpha, delta, window, method, **steps)
        return pick(recipe, load_kernels(name), features, relevance, relevance).indices
