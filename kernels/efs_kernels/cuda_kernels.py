"""The method as six numba-cuda launches, with no host round trip between them.

Steps that are independent per frame use a grid. The two chains of dependent steps, merging and refining,
each run whole inside one block. See Note [Double precision].

The kernels share these names:
    f: The unit-length features, N x D.
    ft: The same transposed, D x N. Where each thread owns a frame, this lets neighbouring threads read
        neighbouring memory.
    r: The relevance scores.
    s: The similarity curve.
    t: The thread's index in its block.
    limit: The most events that may be left after merging.
    out: The result. `out[0]` is the number of events and `out[1]` the number of refined picks. The events'
        starts begin at `out[2]`, and the picks, in the order made, at `out[2 + limit]`.

With NUMBA_ENABLE_CUDASIM=1 the same code runs in numba's simulator, on the CPU.
"""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numba import config, cuda, float64

from efs_kernels.compiling import cached_if_possible
from efs_kernels.contract import EPS, KernelError, Params, Picks
from efs_kernels.tensors import unit_signals

SIMULATED = bool(config.ENABLE_CUDASIM)
# Block sizes must be powers of two. They are tiny in the simulator, where each thread is a Python thread.
_THREADS, _REFINE_THREADS, _MAX_BLOCKS = (4, 4, 2) if SIMULATED else (256, 1024, 1024)

_device = cuda.jit(device=True)
# With more registers, a block would have no room for 1,024 threads.
_kernel = cached_if_possible(cuda.jit, **({} if SIMULATED else {"max_registers": 64}))


def select(features: Any, relevance: Any, params: Params) -> Picks:
    """Pick min(k, N) of N candidates on a GPU. See `Kernels.select` for the arguments."""
    if not (SIMULATED or torch.cuda.is_available()):
        raise KernelError("they need a CUDA device")
    on_gpu = getattr(features, "is_cuda", False)
    f, r = unit_signals(features, relevance, "cpu" if SIMULATED else features.device if on_gpu else "cuda")
    (n, width), limit, k = f.shape, params.max_events(len(f)), min(params.k, len(f))
    most = n // 2 + 1  # events before merging, since no two minima are neighbours

    def ints(size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.int64, device=f.device)

    # The number of events, the number of refined picks, the events' starts, and the picks in order.
    result = ints(2 + limit + k).zero_()
    # The inputs, the result and the scratch space, in the order of the names that they are given below.
    tensors = [f, f.T.contiguous(), r, result, ints(most + 1), ints(most + 1), ints(most), ints(n)]
    tensors += [f.new_empty(size) for size in (n, n, (most, width), most, most)] + [
        f.new_full((n,), -math.inf)
    ]
    with _on_torch_stream(f.device) as stream:
        f_, ft, r_, out, starts, before, after, distance, s, to_next, sums, lengths, alike, highest = map(
            _view, tensors
        )

        def grid(work: int) -> tuple[int, int, Any]:
            return min(-(-work // _THREADS), _MAX_BLOCKS), _THREADS, stream

        curve[grid(n)](ft, params.window // 2, s, to_next)
        cut[1, _THREADS, stream](s, to_next, starts, out)
        sum_events[grid(most * width)](f_, starts, out, sums)
        merge[1, _THREADS, stream](sums, lengths, alike, before, after, starts, r_, limit, out)
        if n > params.k:
            meet_anchors[grid(n * limit)](ft, limit, out, highest)
            refine[1, _REFINE_THREADS, stream](
                ft, r_, highest, distance, limit, params.alpha, params.delta, out
            )
        events, refined, *rest = result.tolist()
    if n <= params.k:
        return Picks.everything(n, rest[limit : limit + events], rest[:events])
    return Picks.from_order(rest[limit:], refined, rest[:events])


@contextmanager
def _on_torch_stream(device: torch.device) -> Iterator[Any]:
    """Make numba work on torch's device, and yield torch's current stream as a numba stream."""
    if SIMULATED:
        yield 0
        return
    # numba warns of every small grid.
    with torch.cuda.device(device), cuda.gpus[device.index], warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")
        handle = torch.cuda.current_stream().cuda_stream
        yield cuda.external_stream(handle) if handle else cuda.legacy_default_stream()


def _view(tensor: torch.Tensor) -> Any:
    """Wrap a tensor's memory as an array that a kernel can take, without copying it."""
    return tensor.numpy() if SIMULATED else cuda.as_cuda_array(tensor, sync=False)


@_device
def _dot(ft: Any, i: int, j: int) -> float:
    total = 0.0
    for d in range(ft.shape[0]):
        total += ft[d, i] * ft[d, j]
    return total


@_device
def _reduce(shared: Any, value: float, maximum: bool) -> float:
    """Return the maximum or the sum of `value` over the block. Every thread must call it, and gets it."""
    t = cuda.threadIdx.x
    shared[t] = value
    half = cuda.blockDim.x // 2
    cuda.syncthreads()
    while half > 0:
        if t < half:
            shared[t] = max(shared[t], shared[t + half]) if maximum else shared[t] + shared[t + half]
        half //= 2
        cuda.syncthreads()
    result = shared[0]
    cuda.syncthreads()
    return result


@_device
def _argmax(shared: Any, value: float, index: int) -> int:
    """Return the `index` of the thread whose `value` is highest; on a tie, the lowest such index."""
    best = _reduce(shared, value, True)
    return int(-_reduce(shared, -float64(index) if value == best else -math.inf, True))


@_kernel
def curve(ft: Any, radius: int, s: Any, to_next: Any) -> None:
    """Write the similarity curve to `s`, and each frame's cosine to the next to `to_next` (step 1)."""
    n = ft.shape[1]
    for i in range(cuda.grid(1), n, cuda.gridsize(1)):
        total, weight = 0.0, 0.0
        for j in range(max(i - radius, 0), min(i + radius + 1, n)):
            if j != i:
                cosine = _dot(ft, i, j)
                total += (radius + 1 - abs(i - j)) * cosine
                weight += radius + 1 - abs(i - j)
                if j == i + 1:
                    to_next[i] = cosine
        s[i] = total / max(weight, 1.0)


@_device
def _is_minimum(s: Any, i: int) -> bool:
    return s[i] < s[i - 1] - EPS and s[i] <= s[i + 1] + EPS


@_kernel
def cut(s: Any, to_next: Any, starts: Any, out: Any) -> None:
    """Write the events' first frames to `starts`, followed by N, and their number to `out` (steps 2 and 3).

    Each thread first counts the minima in its own stretch of frames. The counts of the threads before it
    then tell it where in `starts` to write.
    """
    counts = cuda.shared.array(_THREADS, float64)
    n, t = len(s), cuda.threadIdx.x
    stretch = n // cuda.blockDim.x + 1
    first, end = max(t * stretch, 1), min((t + 1) * stretch, n - 1)
    counts[t] = 0
    for i in range(first, end):
        counts[t] += _is_minimum(s, i)
    cuda.syncthreads()
    slot = 1
    for other in range(t):
        slot += int(counts[other])
    for i in range(first, end):
        if _is_minimum(s, i):
            starts[slot] = i if to_next[i - 1] <= to_next[i] + EPS else i + 1
            slot += 1
    if t == cuda.blockDim.x - 1:
        starts[0], starts[slot], out[0] = 0, n, slot


@_kernel
def sum_events(f: Any, starts: Any, out: Any, sums: Any) -> None:
    """Write the sum of each event's features to its row of `sums`."""
    width = f.shape[1]
    for cell in range(cuda.grid(1), out[0] * width, cuda.gridsize(1)):
        event, d = cell // width, cell % width
        total = 0.0
        for i in range(starts[event], starts[event + 1]):
            total += f[i, d]
        sums[event, d] = total


@_device
def _cosine(dot: float, lengths: float) -> float:
    return dot / lengths if lengths > 0 else 0.0


@_kernel
def merge(
    sums: Any, lengths: Any, alike: Any, before: Any, after: Any, starts: Any, r: Any, limit: int, out: Any
) -> None:
    """Merge events down to `limit`, and write their starts and anchors to `out` (steps 4 and 5).

    `sums` is overwritten. The next four arguments are scratch space: `lengths[e]` is the length of event
    e's sum, `alike[e]` its cosine to the next event, and `before[e]` and `after[e]` are its neighbours.
    """
    shared = cuda.shared.array(_THREADS, float64)
    t, step, count, width = cuda.threadIdx.x, cuda.blockDim.x, out[0], sums.shape[1]
    for e in range(t, count, step):
        square, dot, following = 0.0, 0.0, min(e + 1, count - 1)
        for d in range(width):
            square += sums[e, d] * sums[e, d]
            dot += sums[e, d] * sums[following, d]
        lengths[e], alike[e], before[e], after[e] = math.sqrt(square), dot, e - 1, e + 1
    cuda.syncthreads()
    for e in range(t, count, step):
        alike[e] = _cosine(alike[e], lengths[e] * lengths[e + 1]) if e + 1 < count else -math.inf
    cuda.syncthreads()

    for _ in range(count - limit):
        best = -math.inf
        for e in range(t, count, step):
            best = max(best, alike[e])
        best = _reduce(shared, best, True)
        first = count
        for e in range(t, count, step):
            if alike[e] >= best - EPS:
                first = min(first, e)
        kept = int(-_reduce(shared, -float64(first), True))
        absorbed = after[kept]
        left, right = before[kept], after[absorbed]
        square, to_left, to_right = 0.0, 0.0, 0.0
        for d in range(t, width, step):
            value = sums[kept, d] + sums[absorbed, d]
            sums[kept, d] = value
            square += value * value
            to_left += value * sums[max(left, 0), d]
            to_right += value * sums[min(right, count - 1), d]
        length = math.sqrt(_reduce(shared, square, False))
        to_left, to_right = _reduce(shared, to_left, False), _reduce(shared, to_right, False)
        if t == 0:
            lengths[kept], after[kept], before[right], alike[absorbed] = length, right, kept, -math.inf
            alike[kept] = _cosine(to_right, length * lengths[right]) if right < count else -math.inf
            if left >= 0:
                alike[left] = _cosine(to_left, length * lengths[left])
        cuda.syncthreads()

    event = 0
    for place in range(min(count, limit)):
        best, anchor = -math.inf, 0
        for i in range(starts[event] + t, starts[after[event]], step):
            if r[i] > best:
                best, anchor = r[i], i
        anchor = _argmax(shared, best, anchor)
        if t == 0:
            out[0], out[2 + place], out[2 + limit + place] = place + 1, starts[event], anchor
        event = after[event]


@_kernel
def meet_anchors(ft: Any, limit: int, out: Any, highest: Any) -> None:
    """Raise each candidate's entry in `highest`, which starts at -inf, to its highest cosine to an anchor."""
    n = ft.shape[1]
    for pair in range(cuda.grid(1), out[0] * n, cuda.gridsize(1)):
        cuda.atomic.max(highest, pair % n, _dot(ft, pair % n, out[2 + limit + pair // n]))


@_kernel
def refine(
    ft: Any, r: Any, highest: Any, distance: Any, limit: int, alpha: float, delta: float, out: Any
) -> None:
    """Append the refined picks and the fill to `out` (steps 6 to 9).

    As in the torch kernels, each pick is the most relevant candidate under the first threshold that admits
    any. If none does, it is the candidate farthest in time from all picks. `highest` and `distance` track
    each candidate's highest cosine to a pick and its distance to the nearest one.
    """
    shared = cuda.shared.array(_REFINE_THREADS, float64)
    t, step, n, events = cuda.threadIdx.x, cuda.blockDim.x, len(r), out[0]
    total = 0.0
    for i in range(t, n, step):
        total += highest[i]
        distance[i] = n
        for place in range(events):
            distance[i] = min(distance[i], abs(i - out[2 + limit + place]))
    mu, spread = _reduce(shared, total, False) / n, 0.0
    for i in range(t, n, step):
        spread += (highest[i] - mu) * (highest[i] - mu)
    sigma = math.sqrt(_reduce(shared, spread, False) / n)
    low, loose = min(max(mu - alpha * sigma, 0.0), 1.0), min(max(mu + alpha * sigma, 0.0), 1.0)

    theta, passes = low, 0
    for slot in range(2 + limit + events, len(out)):
        lowest = math.inf
        for i in range(t, n, step):
            lowest = min(lowest, highest[i])
        lowest = -_reduce(shared, -lowest, True)
        while lowest >= theta - EPS and theta < 1.0:
            passes += 1
            if low < loose <= low + passes * delta:
                low, passes = loose, 0
            theta = min(low + passes * delta, 1.0)
        refining = lowest < theta - EPS

        best, pick = -math.inf, 0
        for i in range(t, n, step):
            score = float64(distance[i]) if not refining else r[i] if highest[i] < theta - EPS else -math.inf
            if score > best:
                best, pick = score, i
        pick = _argmax(shared, best, pick)
        for i in range(t, n, step):
            distance[i] = min(distance[i], abs(i - pick))
            if refining:
                highest[i] = max(highest[i], _dot(ft, i, pick))
        if t == 0:
            out[slot] = pick
            out[1] += refining
