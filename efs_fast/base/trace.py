"""A record of which thread did what and when, in the Chrome trace format that Perfetto opens."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from efs_fast.base.errors import ArgumentError

_START = '{"producer": "efs-fast", "traceEvents": '
_recording: dict[object, list[tuple[str, str, int, int | None, str]]] = {}


def begin(name: str) -> None:
    if _recording:
        _record("B", name)


def end() -> None:
    if _recording:
        _record("E", "")


@contextmanager
def span(name: str) -> Iterator[None]:
    begin(name)
    try:
        yield
    finally:
        end()


def _record(phase: str, name: str) -> None:
    thread = threading.current_thread()
    for events in list(_recording.values()):
        events.append((phase, name, perf_counter_ns(), thread.native_id, thread.name))
    cuda: Any = sys.modules.get("torch.cuda")
    if getattr(cuda, "is_initialized", bool)():  # the module may be half imported
        cuda.nvtx.range_push(name) if phase == "B" else cuda.nvtx.range_pop()


@contextmanager
def profile(file: str | os.PathLike[str]) -> Iterator[None]:
    """Traces all that efs-fast does meanwhile, in any thread. On CUDA each span is also an NVTX range.

    `file` is written even if the work fails. It may exist only as an earlier trace.
    """
    path, key, began = Path(file), object(), perf_counter_ns()
    try:
        out = path.open("a+b")
    except OSError as error:
        raise ArgumentError(f"cannot write the trace to {path}: {error.strerror}") from error
    with out:
        if not path.is_file() or os.pread(out.fileno(), len(_START), 0) not in (b"", _START.encode()):
            raise ArgumentError(f"{path} exists and is not a trace of efs-fast; name another file")
        _recording[key] = []
        try:
            yield
        finally:
            events, pid = list(_recording.pop(key)), os.getpid()
            names = [
                {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread}}
                for tid, thread in {event[3:] for event in events}
            ]
            spans = [
                {"ph": phase, "name": name, "ts": (time - began) / 1000, "pid": pid, "tid": tid}
                for phase, name, time, tid, _ in events
            ]
            out.truncate(0)
            out.write(f"{_START}{json.dumps(names + spans)}}}".encode())
