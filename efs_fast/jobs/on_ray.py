"""A job on Ray Data, which schedules, restarts and retries. A block is one video."""

import logging
import math
import os
import pickle
import secrets
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any
from unittest.mock import patch

from efs_fast.base.errors import ArgumentError, BackendError, EfsError, first_line, require
from efs_fast.jobs.items import Item
from efs_fast.jobs.runner import Outcomes, Worker

_RETRIES = 3  # after that, the video is taken to be what kills its workers


class _Actor:
    """One worker on Ray. It returns a fatal error as its result, as Ray would retry one that it raised."""

    def __init__(self, make_worker: Callable[[], Worker], cores: int) -> None:
        import torch

        torch.set_num_threads(cores)
        self._failure: EfsError | None = None
        try:
            self._worker = make_worker()
            self._worker.selector.warm_up()
        except EfsError as error:
            self._failure = error

    def __call__(self, batch: dict[str, Any]) -> dict[str, list[bytes]]:
        (payload,) = batch["item"]
        outcomes = []
        try:
            if self._failure is None:
                for outcome in self._worker.outcomes(pickle.loads(payload)):
                    outcomes.append(outcome)
                self._worker.selector.close()  # Ray ends an actor without waiting for its index to be written
        except EfsError as error:
            self._failure = error
        return {"item": [pickle.dumps((outcomes, self._failure))]}


def on_ray(
    address: str,
    workers: int | None,
    device: str,
    make_worker: Callable[[], Worker],
    videos: list[list[Item]],
) -> Outcomes:
    """Yield the outcomes of each video's items, from workers on Ray.

    Args:
        address: A cluster's address, or `local` to start one.
        workers: How many workers to start, or None for one for each GPU or machine.
        device: The `device` flag.
        make_worker: Makes a worker. It is pickled.
        videos: Each video's items.

    Raises:
        ArgumentError: If the address or the device cannot be used with Ray.
        BackendError: If Ray cannot be reached, or fails.
    """
    if device.startswith("cuda:"):
        raise ArgumentError("Ray gives each worker its GPU; take device cuda, and set CUDA_VISIBLE_DEVICES")
    if address.startswith("ray://"):
        raise ArgumentError("Ray Data cannot run through ray://; run this on a machine of the cluster")
    require("ray", "--ray", "ray", "pyarrow", "pandas")
    ray = _connect(address)
    try:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        count, gpus, cpus = share_out(nodes, workers, device, len(videos))
        data = import_module("ray.data")
        context = data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        context.max_errored_blocks = -1
        context.execution_no_progress_timeout_s = -1  # one video can take hours
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # `max_task_retries` has no successor yet
            answered = data.from_items(
                [pickle.dumps(items) for items in videos], override_num_blocks=len(videos)
            ).map_batches(
                _Actor,
                fn_constructor_args=(make_worker, math.ceil(cpus)),
                batch_size=1,
                compute=data.ActorPoolStrategy(size=count, max_tasks_in_flight_per_actor=1),
                num_cpus=cpus,
                num_gpus=gpus,
                max_task_retries=_RETRIES,
            )
        for batch in answered.iter_batches(batch_size=None, prefetch_batches=0):
            for outcomes, failure in map(pickle.loads, batch["item"]):
                yield from outcomes
                if failure:
                    raise failure
    except ray.exceptions.RayError as error:
        raise BackendError(f"Ray failed: {first_line(error)}") from error
    finally:
        ray.shutdown()


def share_out(
    nodes: list[dict[str, float]], workers: int | None, device: str, videos: int
) -> tuple[int, int, float]:
    """Return the number of actors, and each one's GPUs and CPUs.

    There is one actor for each GPU or, without GPUs, for each machine. `workers` overrides that, and there
    are never more actors than `videos`. `nodes` holds each machine's resources.
    """
    with_gpus = [node for node in nodes if node.get("GPU")] if device != "cpu" else []
    if not (with_gpus or (nodes and device != "cuda")):
        raise BackendError(f"Ray has no machine with {'a GPU' if device == 'cuda' else 'CPUs'}")
    if with_gpus:
        gpus = int(sum(node["GPU"] for node in with_gpus))
        count, cpus = min(workers or gpus, gpus, videos), min(n["CPU"] / n["GPU"] for n in with_gpus)
    else:
        count = min(workers or len(nodes), videos)
        cpus = min(node["CPU"] for node in nodes) / math.ceil(count / len(nodes))
    return count, int(bool(with_gpus)), math.floor(cpus) or math.floor(cpus * 100) / 100


def _connect(address: str) -> Any:
    # Ray reads these as it is imported.
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # or every run prints an error that is none
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too, only this keeps it on loopback
        # Whoever reaches Ray's ports can run code, and other users of this machine reach loopback.
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    import ray

    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    try:
        if address == "local":
            # With the dashboard and usage reports off, Ray would still start their process, and that asks
            # three clouds' metadata services where it is.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init("local", include_dashboard=False, object_store_memory=1 << 28, **quiet)
        else:
            ray.init(address, **quiet)
    except Exception as error:  # Ray raises many types
        raise BackendError(f"cannot reach Ray at {address}: {first_line(error)}") from error
    return ray
