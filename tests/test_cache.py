import errno
import hashlib
import os
import shutil
import threading

import numpy as np
import pytest
import torch

import videos
from efs_bench import checkpoints
from efs_fast import ModelError, VideoError
from efs_fast.base import digests
from efs_fast.base.lru import Lru
from efs_fast.store import index_format, indexes
from efs_fast.store.index_store import IndexStore


@pytest.fixture
def store(cache_dir):
    return IndexStore(cache_dir)


@pytest.fixture
def cached(make_selector):
    """Whether a new selector finds the index on disk. It is there afterwards."""

    def check(video, fps=1, **options):
        with make_selector(**options) as selector:
            return selector.index(video, fps).cached

    return check


def test_the_key_follows_content_not_names(cached, make_selector, video, tiny, tmp_path):
    assert not cached(video)
    copy = shutil.copy(video, tmp_path / "copy.bin")
    assert cached(copy, structure_model=shutil.copytree(tiny["dinov2"], tmp_path / "same"))
    assert cached(video, kernels="torch", batch_size=3)
    video.unlink()
    selection = make_selector().select(copy, "a cat", k=2)
    assert (selection.video, len(selection.images())) == (str(copy), 2)


def test_all_that_changes_the_signals_changes_the_key(cached, video, tiny, tmp_path):
    model = shutil.copytree(tiny["dinov2"], tmp_path / "model")
    assert not cached(video, structure_model=model)
    for change in [{"fps": 2}, {"precision": "fp16"}, {"engine": "onnx"}, {"relevance_model": tiny["blip2"]}]:
        assert not cached(video, **change), change
    processor = model / "preprocessor_config.json"
    processor.write_text(processor.read_text().replace('"resample": 3', '"resample": 2'))
    assert not cached(video, structure_model=model)
    assert not cached(video, structure_model=checkpoints.dinov2(model, seed=1))


def test_weights_replaced_before_they_are_loaded_are_refused(make_selector, video, tmp_path):
    selector = make_selector(structure_model=checkpoints.dinov2(tmp_path / "model"))
    checkpoints.dinov2(tmp_path / "model", seed=1)
    with pytest.raises(ModelError, match="has changed on disk"):
        selector.index(video)


def test_a_video_changed_under_the_same_name_size_and_date_is_indexed_again(make_selector, video):
    selector, stat = make_selector(), video.stat()
    selector.index(video)
    with video.open("r+b") as file:
        file.seek(video.read_bytes().index(b"x264 - core") + 30)
        file.write(b"#")
    os.utime(video, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not selector.index(video).cached


def test_a_video_that_changes_while_it_is_indexed_is_not_cached(make_selector, video, store, replace_run):
    selector = make_selector()

    def append_then_run(vision, pixels):
        with video.open("ab") as file:
            file.write(bytes(8))
        return vision(pixels)

    replace_run(selector._pipeline.structure.vision, append_then_run)
    with pytest.raises(VideoError, match="has changed"):
        selector.index(video)
    selector.close()
    assert store.entries() == []


def test_a_digest_is_remembered_across_processes(video, cache_dir, monkeypatch):
    cache_dir.mkdir()
    monkeypatch.setattr(digests, "_PIECE_BYTES", 1000)
    data = video.read_bytes()
    pieces = [hashlib.sha256(data[at : at + 1000]).digest() for at in range(0, len(data), 1000)]
    expected = hashlib.sha256(b"".join(pieces)).hexdigest()
    assert digests.file_digest(video, cache_dir) == expected
    (note,) = cache_dir.glob("*/*")
    note.write_text(note.read_text()[:-9])
    digests._recent.clear()
    assert digests.file_digest(video, cache_dir) == expected
    digests._recent.clear()
    monkeypatch.setattr(digests, "_hash", None)
    assert digests.file_digest(video, cache_dir) == expected


def test_a_stored_index_is_mapped_not_read(cached, make_selector, video, tiny, store):
    cached(video, relevance_model=tiny["blip2"])
    embeddings = make_selector(relevance_model=tiny["blip2"]).index(video).signals.embeddings
    assert embeddings.dtype == torch.float16
    mapped = np.load(store.entries()[0].folder / "embeddings.npy", "r+")
    mapped[0] = 7
    assert (embeddings[0] == 7).all()


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("features.npy", flip_a_byte),
        ("ticks.npy", flip_a_byte),
        ("embeddings.npy", lambda path: os.truncate(path, 200)),
        ("embeddings.npy", lambda path: os.truncate(path, 0)),
        ("frames.npy", os.unlink),
        ("frames.npy", lambda path: np.save(path, np.array([print]))),
        ("efs-index.json", lambda path: path.write_text("[]")),
        (
            "efs-index.json",
            lambda path: path.write_text(path.read_text().replace('"format": 2', '"format": 3')),
        ),
    ],
)
def test_a_damaged_index_is_replaced(name, damage, cached, video, store):
    cached(video)
    damage(store.entries()[0].folder / name)
    assert not cached(video)
    assert cached(video)


def test_the_answer_does_not_wait_for_the_write_which_is_atomic(make_selector, video, store, monkeypatch):
    written, release = threading.Event(), threading.Event()

    def slow(*arguments):
        index_format.write_index(*arguments)
        written.set()
        release.wait(60)

    monkeypatch.setattr(indexes, "write_index", slow)
    selector = make_selector(resident_gb=0)
    assert len(selector.select(video, "a cat", k=2).frames) == 2
    assert not selector.index(video, fps=2).cached
    assert selector.index(video).cached
    assert written.wait(60) and store.entries() == []
    release.set()
    selector.close()
    assert len(store.entries()) == 2


def test_a_failed_write_costs_only_the_cache(make_selector, video, store, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    index = make_selector().index(video)
    assert not index.wait_until_saved()
    assert len(index.select("a cat", k=2).frames) == 2
    assert "was not saved" in caplog.text and "No space left" in caplog.text
    assert [path for path in store.root.iterdir() if path.is_dir()] == []


def test_the_least_recently_used_index_goes_first(cached, tmp_path, store, caplog):
    a, b, c = (videos.write(tmp_path / f"{name}.mp4", seed=ord(name)) for name in "abc")
    cached(a)
    limit = {"cache_gb": 2.5 * store.entries()[0].size_bytes / 1e9}
    cached(b, **limit)
    assert cached(a, **limit)
    cached(c, **limit)
    assert [entry.header()["video"] for entry in store.entries()] == [str(c), str(a)]

    cached(b, cache_gb=1e-6)  # too large to keep, which must not cost the others their place
    assert len(store.entries()) == 2 and "was not saved" in caplog.text


def test_pruning_removes_abandoned_writes_and_nothing_foreign(cached, video, store):
    cached(video)
    for name in ("holiday", "a" * 32 + ".partial", "b" * 32 + ".partial"):
        (store.root / name).mkdir()
    for name in ("holiday", "a" * 32 + ".partial"):
        os.utime(store.root / name, (0, 0))
    store.prune(0)
    assert sorted(p.name for p in store.root.iterdir() if p.is_dir()) == ["b" * 32 + ".partial", "holiday"]


def test_without_the_disk_cache_recent_indexes_stay_resident(cached, make_selector, video, store):
    cached(video, fps=3)
    selector = make_selector(cache=False)
    assert [selector.index(video, fps).cached for fps in (3, 2, 3, 2)] == [False, False, True, True]
    small = make_selector(cache=False, resident_gb=0)
    assert [small.index(video, fps).cached for fps in (1, 1, 2, 1)] == [False, True, False, False]
    assert len(store.entries()) == 1


def test_lru_evicts_by_bytes_and_use():
    lru = Lru(10)
    for key in "aab":
        lru.put(key, key, 4)
    lru.get("a")
    lru.put("c", "c", 4)
    assert [lru.get(key) for key in "abc"] == ["a", None, "c"]


def test_the_cache_is_private(cached, video, cache_dir):
    cached(video)
    assert cache_dir.stat().st_mode & 0o077 == 0
