"""The server's uploads and their indexes, with its routes in this process."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

import videos
from efs_fast import EfsError
from efs_fast.store.disk import Disk

pytestmark = [pytest.mark.needs("fastapi"), pytest.mark.usefixtures("quick_loading")]


def when_ready(client, name):
    deadline = time.monotonic() + 200
    while (status := client.get(f"/v1/videos/{name}").json())["state"] != "ready":
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return status


def upload(client, video):
    return client.post("/v1/videos", content=video.read_bytes()).json()["id"]


@pytest.mark.parametrize("cache_keeps_it", [True, False])
def test_an_upload_is_ready_only_while_it_has_an_index(
    cache_keeps_it, make_selector, serving, video, cache_dir
):
    selector = make_selector(cache_gb=None if cache_keeps_it else 1e-6)
    with serving(selector) as client:
        name = upload(client, video)
        warnings = when_ready(client, name)["warnings"]
        assert ["could not keep the index" in warning for warning in warnings] == [True] * (
            not cache_keeps_it
        )
        selector.close()
        assert client.get("/v1/videos").json()[0]["state"] == ("ready" if cache_keeps_it else "queued")
        when_ready(client, name)

        selector.close()
        Disk(cache_dir, limit_bytes=0).prune()
        assert client.get(f"/v1/videos/{name}").json()["state"] == "queued"
        when_ready(client, name)
        assert client.post("/v1/select", json={"video": name, "question": "q"}).json()["cached"]


def test_deleting_an_upload_while_it_is_indexed_leaves_its_twins_index(
    make_selector, serving, video, replace_run
):
    selector = make_selector()
    with serving(selector) as client:
        name, twin = upload(client, video), upload(client, video)
        when_ready(client, name), when_ready(client, twin)

        def delete_then_run(run, pixels):
            client.delete(f"/v1/videos/{name}")
            return run(pixels)

        replace_run(selector.pipeline.models.structure.vision, delete_then_run)
        assert client.post("/v1/select", json={"video": name, "question": "q", "fps": 2}).status_code == 422
        assert client.post("/v1/select", json={"video": twin, "question": "q"}).json()["cached"]


def test_with_uploads_off_their_folder_need_not_be_writable(make_selector, serving, video):
    nowhere = video / "uploads"
    with pytest.raises(EfsError, match="cannot keep uploads"), serving(make_selector(), upload_dir=nowhere):
        pass
    with serving(make_selector(), upload_dir=nowhere, max_upload_bytes=0) as client:
        assert client.post("/v1/select", json={"video": video.name, "question": "q"}).status_code == 200
        assert client.get("/v1/videos").json() == []
        for body in (video.read_bytes(), iter([b"of unknown length"])):
            assert client.post("/v1/videos", content=body).status_code == 413


def test_a_request_for_a_replaced_video_does_not_share_the_old_ones_failure(
    make_selector, serving, video, replace_run
):
    selector, indexing, release = make_selector(), Event(), Event()

    def slow(run, pixels):
        indexing.set()
        release.wait(60)
        return run(pixels)

    replace_run(selector.pipeline.models.structure.vision, slow)
    with serving(selector) as client, ThreadPoolExecutor(2) as pool:
        request = {"video": video.name, "question": "q"}
        old = pool.submit(client.post, "/v1/select", json=request)
        assert indexing.wait(60)
        videos.write(video, 50, rate=10)
        new = pool.submit(client.post, "/v1/select", json=request)
        while 'efs_queue_length{queue="waiting"} 2.0' not in client.get("/metrics").text and not new.done():
            time.sleep(0.02)
        release.set()
        assert "has changed" in old.result().json()["detail"] and new.result().json()["candidates"] == 5
