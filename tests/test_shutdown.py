"""Stopping the server while work still runs, and errors that come after a response has begun."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from efs_bench.server_process import Server
from efs_fast.server import Refusal
from efs_fast.server.queues import Queue
from efs_fast.store.disk import Disk

pytestmark = pytest.mark.needs("fastapi")

# Runs at the start of the server's process. No thread can be interrupted, so only an exit ends this `kfc`.
ENDLESS_KFC_AND_A_LATE_DISK = """
import gc, logging, threading

gc.disable()  # it would only slow the imports down

from efs_fast.indexing.saver import Saver
from efs_fast.methods.baselines import Kfc
from efs_fast.server import process

def pick_for_ever(*_):
    logging.getLogger("efs_fast").info("picking")
    threading.Event().wait()

is_awaited, write, wait = threading.Event(), Saver._write, Saver.wait
Saver._write = lambda *arguments: (is_awaited.wait(), write(*arguments))
Saver.wait = lambda saver: (is_awaited.set(), wait(saver))
Kfc.pick = pick_for_ever
process._LAST_BATCH_SECONDS = 0
"""


def test_a_stop_refuses_endless_questions_saves_the_index_and_exits(tiny, video, tmp_path, cache_dir):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS_KFC_AND_A_LATE_DISK)
    flags = ["--structure-model", tiny["dinov2"], "--relevance-model", tiny["siglip"], "--engine", "torch"]
    flags += ["--device", "cpu", "--kernels", "reference", "--drain-seconds", 0]
    flags += ["--video-root", tmp_path, "--upload-dir", tmp_path / "uploads"]
    path = os.pathsep.join([str(tmp_path), os.environ["PYTHONPATH"]])
    with ThreadPoolExecutor(2) as pool, Server(flags, tmp_path / "log", PYTHONPATH=path) as server:
        server.wait_for("ready")
        running = pool.submit(server.select, video.name, "q", k=3, method="kfc")
        server.wait_for("picking")
        queued = pool.submit(server.select, video.name, "q", k=3, method="mmr")
        while server.metric('efs_queue_length{queue="baseline"}') < 2:
            assert not queued.done()
        server.process.terminate()
        for reply in (running.result(60), queued.result(60)):
            assert (reply.status, reply.body) == (503, {"detail": "the server is stopping"})
            assert reply.headers["Retry-After"]
        assert server.process.wait(60) == 0
    assert [entry.note()["candidates"] for entry in Disk(cache_dir).entries()] == [12]
    assert [line["status"] for line in server.logged("request")] == [503, 503]
    assert server.logged("stopped") and "Traceback" not in (tmp_path / "log").read_text()


def test_a_closed_queue_drops_what_waits_and_tells_whether_work_still_runs():
    async def scenario():
        queue, began, go, ran = Queue("test", 2, threads=1), Event(), Event(), []
        running = asyncio.create_task(queue.run(lambda: (began.set(), go.wait(60))))
        waiting = asyncio.create_task(queue.run(lambda: ran.append("waiting")))
        await asyncio.to_thread(began.wait)
        queue.close()
        idle_at_first = queue.wait_until_idle(0)
        go.set()
        idle_at_last = queue.wait_until_idle(60)
        await asyncio.wait([running, waiting])
        return idle_at_first, idle_at_last, ran, waiting.cancelled()

    assert asyncio.run(scenario()) == (False, True, [], True)


@pytest.mark.parametrize("has_begun", [False, True])
@pytest.mark.parametrize(
    ("error", "status"),
    [(Refusal(429, "full"), 429), (OSError("broken"), 500), (asyncio.CancelledError(), 503)],
    ids=["refusal", "fault", "cancellation"],
)
def test_an_error_begins_a_response_only_if_none_has_begun(error, status, has_begun):
    from efs_fast.server.guard import Guard
    from efs_fast.server.metrics import Metrics

    async def app(scope, receive, send):
        if has_begun:
            await send({"type": "http.response.start", "status": 200, "headers": []})
        raise error

    async def record(message):
        sent.append(message)

    sent = []
    scope = {"type": "http", "method": "GET", "path": "/v1/videos", "headers": [(b"host", b"localhost")]}
    asyncio.run(Guard(app, None, Metrics([]))(scope, None, record))
    # A begun response gets no body either: ending it would pass it off as whole.
    assert [message.get("status", "body") for message in sent] == ([200] if has_begun else [status, "body"])
