"""Kills, interrupts, full disks and rival processes."""

import errno
import multiprocessing
import os
import resource
import signal
import threading
from pathlib import Path

import pytest
import torch

import videos
from efs_fast import EfsError, VideoError
from efs_fast.cli.save import save_frames
from efs_fast.store import resume
from efs_fast.store.index_store import IndexStore
from efs_fast.video import container, cpu_decoder

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")


@pytest.fixture(autouse=True)
def keep_every_batch(monkeypatch):
    monkeypatch.setattr(resume, "_INTERVAL_SECONDS", 0)


@pytest.fixture
def right(make_selector, video):
    return make_selector(cache=False).index(video).signals


def assert_same(found, right):
    assert (found.frames, found.warnings, found.decoders) == (right.frames, right.warnings, ["cpu"])
    assert torch.equal(found.features, right.features) and torch.equal(found.embeddings, right.embeddings)
    assert found.timeline.duration_seconds == right.timeline.duration_seconds


def in_child(function):
    """A fork starts at once, with the models loaded."""

    def run():
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork
        function()

    child = multiprocessing.get_context("fork").Process(target=run, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(120)
    return child.exitcode


@pytest.fixture
def embedded(replace_run):
    """Counts the frames that a selector embeds, and raises `error` after `until`."""

    def watch(selector, until=float("inf"), error=KeyboardInterrupt):
        counts = []

        def run(model, pixels):
            if sum(counts) >= until:
                raise error
            counts.append(len(pixels))
            return model(pixels)

        replace_run(selector._pipeline.structure.vision, run)
        return counts

    return watch


def test_a_kill_at_any_step_of_writing_leaves_a_cache_that_works(make_selector, video, right, tmp_path):
    for step in range(1, 100):
        selector = make_selector(batch_size=6, cache_dir=tmp_path / str(step))
        selector._pipeline.load_vision()

        def work(selector=selector, left=step):
            def fatal(real):
                def call(*arguments, **options):
                    nonlocal left
                    if (left := left - 1) == 0:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return real(*arguments, **options)

                return call

            for name in ("fsync", "rename", "replace", "mkdir", "unlink", "rmdir"):
                setattr(os, name, fatal(getattr(os, name)))
            selector.index(video).wait_until_saved()

        code = exit_code(in_child(work))
        index = selector.index(video)
        assert_same(index.signals, right)
        assert index.wait_until_saved()
        if code == 0:
            break
        assert code == -signal.SIGKILL
    assert 15 < step < 99 and index.cached


def test_an_interrupted_index_goes_on_where_it_stopped(
    make_selector, video, right, embedded, cache_dir, monkeypatch
):
    for interval, error, until in [(0, MemoryError, 4), (1e9, KeyboardInterrupt, 6)]:
        monkeypatch.setattr(resume, "_INTERVAL_SECONDS", interval)
        embedded(selector := make_selector(batch_size=2), until, error)
        with pytest.raises(error):
            selector.index(video)
    counts = embedded(selector := make_selector())
    index = selector.index(video)
    assert_same(index.signals, right)
    assert sum(counts) == 12 - 4 - 6
    assert index.wait_until_saved() and not list(cache_dir.glob("*/*.unfinished"))


def test_damaged_progress_is_made_again(make_selector, video, right, embedded, cache_dir):
    embedded(selector := make_selector(batch_size=2), 6)
    with pytest.raises(KeyboardInterrupt):
        selector.index(video)
    (piece,) = cache_dir.glob("*/*.unfinished/2.npz")
    data = bytearray(piece.read_bytes())
    data[300] ^= 1
    piece.write_bytes(data)
    counts = embedded(selector := make_selector())
    assert_same(selector.index(video).signals, right)
    assert sum(counts) == 10


def test_progress_is_not_kept_past_a_lost_frame_so_its_warning_comes_again(make_selector, video, embedded):
    data, packets = bytearray(video.read_bytes()), videos.packet_spans(video, rate=10)
    start, size, _ = next(span for span in packets if span[2] == 30)
    data[start : start + size] = bytes(size)
    video.write_bytes(data)
    embedded(selector := make_selector(batch_size=2), 8)
    with pytest.raises(KeyboardInterrupt):
        selector.index(video)
    found = make_selector().index(video).signals
    assert_same(found, make_selector(cache=False).index(video).signals)
    assert "1 of the wanted frames cannot be decoded, from 3.0 s to 3.0 s" in found.warnings


def test_progress_on_a_video_that_was_replaced_meanwhile_is_not_kept(
    make_selector, video, replace_run, cache_dir
):
    selector = make_selector(batch_size=2)

    def grow_then_run(run, pixels):
        with video.open("ab") as file:
            file.write(bytes(8))
        return run(pixels)

    replace_run(selector._pipeline.structure.vision, grow_then_run)
    with pytest.raises(VideoError):
        selector.index(video)
    assert not list(cache_dir.glob("*/*.unfinished/*"))


def test_clearing_the_cache_removes_progress(make_selector, video, embedded, cache_dir):
    embedded(selector := make_selector(batch_size=2), 2)
    with pytest.raises(KeyboardInterrupt):
        selector.index(video)
    for limit, left in [(1e9, 1), (-1, 0)]:
        IndexStore(cache_dir).prune(limit)
        assert len(list(cache_dir.glob("*/*.unfinished"))) == left


def test_two_processes_on_one_video(make_selector, video, right, cache_dir, replace_run):
    selector, together = (
        make_selector(batch_size=2),
        multiprocessing.get_context("fork").Barrier(2, timeout=60),
    )
    replace_run(selector._pipeline.structure.vision, lambda run, x: (together.wait(), run(x))[1])

    def work():
        assert_same(selector.index(video).signals, right)
        assert selector.index(video).wait_until_saved()

    assert [exit_code(child) for child in [in_child(work), in_child(work)]] == [0, 0]
    index = make_selector().index(video)
    assert_same(index.signals, right)
    assert index.cached and len([path for path in cache_dir.glob("efs-indexes/*") if path.is_dir()]) == 1


def test_a_full_disk_costs_only_the_cache(make_selector, video, right, cache_dir):
    selector = make_selector(batch_size=2)
    selector._pipeline.load_vision()

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
        assert_same(selector.index(video).signals, right)
        assert not selector.index(video).wait_until_saved()

    assert exit_code(in_child(work)) == 0
    assert not list(cache_dir.glob("efs-indexes/*/*"))
    assert make_selector().index(video).wait_until_saved()


def test_a_read_only_cache_is_read_and_engines_are_built_elsewhere(
    make_selector, video, right, cache_dir, monkeypatch
):
    assert make_selector().index(video).wait_until_saved()

    def refusing(real):  # permissions would not stop root
        def call(path, *arguments, **options):
            if str(path).startswith(str(cache_dir)) and not (real is os.mkdir and Path(path).exists()):
                raise OSError(errno.EROFS, "Read-only file system")
            return real(path, *arguments, **options)

        return call

    for name in ("mkdir", "utime", "rename"):
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    assert make_selector().index(video).cached
    selector = make_selector(precision="fp16")
    selection = selector.select(video, "a cat", 3)
    assert selection.warnings == ["engines cannot be cached (Read-only file system), so each run builds them"]
    assert len(selection.frames) == 3 and not selector.index(video).wait_until_saved()


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("efs-index.json", b'"time_base": "1/1', b'"time_base": "1/2'),
        ("efs-index.json", b'"flip_x": false', b'"flip_x": true '),
        ("features.npy", b"<f4", b"<i4"),
        ("features.npy", b"(12, 32)", b"(32, 12)"),
        ("ticks.npy", b"{'descr'", b"('descr'"),
    ],
)
def test_a_changed_header_is_not_believed(name, old, new, make_selector, video, right, cache_dir):
    assert make_selector().index(video).wait_until_saved()
    (path,) = cache_dir.glob(f"efs-indexes/*/{name}")
    path.write_bytes(path.read_bytes().replace(old, new))
    index = make_selector().index(video)
    assert not index.cached
    assert_same(index.signals, right)


def test_ctrl_c_stops_a_decoder_that_is_far_from_its_next_frame(make_selector, tmp_path, monkeypatch):
    path, selector = (
        videos.write(tmp_path / "v.mp4", 240, 20, *videos.STREAMS["one_gop.mp4"]),
        make_selector(),
    )
    selector.warm_up()
    before, packets, stop, pictures = (
        set(threading.enumerate()),
        [],
        container.stop_if_abandoned,
        cpu_decoder._pictures,
    )

    def interrupt_then_crawl():
        packets.append(1)
        if len(packets) == 5:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.05)
        stop()

    def watched(*arguments):
        monkeypatch.setattr(container, "stop_if_abandoned", interrupt_then_crawl)
        return pictures(*arguments)

    monkeypatch.setattr(cpu_decoder, "_pictures", watched)
    with pytest.raises(KeyboardInterrupt):
        selector.index(path, fps=0.09)
    assert len(packets) < 100 and set(threading.enumerate()) <= before


def test_a_full_disk_leaves_the_earlier_frames(make_selector, video, tmp_path, monkeypatch):
    selector, out = make_selector(), tmp_path / "out"
    save_frames(selector.select(video, "a cat", 3), out)
    before, selection = (
        {path: path.read_bytes() for path in out.iterdir()},
        selector.select(video, "a dog", 5),
    )

    def full(path, data):
        if not path.name.endswith(".json"):
            raise OSError(errno.ENOSPC, "No space left on device")
        path.write_text("{}")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(EfsError, match="No space left"):
        save_frames(selection, out)
    assert {path: path.read_bytes() for path in out.iterdir()} == before
