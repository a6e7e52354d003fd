"""An upload's life: received, indexed in the background, deleted."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import nullcontext, suppress
from pathlib import Path

from efs_fast.base.errors import VideoError
from efs_fast.server import Refusal
from efs_fast.server.schemas import Upload
from efs_fast.server.service import Service, refusing
from efs_fast.video.fetch import VideoFile

logger = logging.getLogger(__name__)

_RESCAN_SECONDS = 60


class Backlog:
    def __init__(self, service: Service) -> None:
        self._service, self._settings, self._uploads = service, service.settings, service.uploads
        self._names: asyncio.Queue[str] = asyncio.Queue()

    async def add(self, chunks: AsyncIterator[bytes], declared_bytes: int) -> Upload:
        if self._names.qsize() + self._service.arriving.taken >= self._settings.queue:
            raise Refusal(429, "too many uploads wait to be indexed")
        with self._service.arriving:
            upload = await self._uploads.receive(chunks, declared_bytes)
        self._names.put_nowait(upload.id)
        return upload

    def with_progress(self, upload: Upload) -> Upload:
        key = self._settings.upload_dir / upload.id, self._settings.fps
        if upload.state == "queued" and (progress := self._service.progress.get(key)):
            upload.state, (upload.done, upload.candidates) = "indexing", progress
        return upload

    def delete(self, name: str) -> None:
        self._service.check_ready()
        path, size, root = (
            self._uploads.path(name),
            self._uploads.read(name).size_bytes,
            self._service.selector._root,
        )
        with refusing(path, name):
            digest = VideoFile.at(path, root).digest
        self._uploads.delete(name)
        for other in self._uploads.of_size(size):
            with suppress(VideoError):
                if VideoFile.at(other, root).digest == digest:  # the same video, sent twice, has one index
                    return
        self._service.selector._forget(digest)

    async def work(self) -> None:
        """One at a time, so that requests for other new videos get their turns in between."""
        while not self._service.stopping:
            # Those that were left by an earlier run, by a replica that stopped, or by a passing fault.
            with suppress(OSError):
                for upload in await asyncio.to_thread(self._uploads.all):
                    if upload.state == "queued":
                        self._names.put_nowait(upload.id)
            with suppress(TimeoutError):
                while not self._service.stopping:
                    await self._try_upload(await asyncio.wait_for(self._names.get(), _RESCAN_SECONDS))

    async def _try_upload(self, name: str) -> None:
        try:
            with self._uploads.claimed(name):
                if (upload := self._uploads.read(name)).state == "queued":
                    await self._index_upload(upload, self._uploads.path(name))
        except Refusal as refusal:
            if refusal.status == 429:
                self._names.put_nowait(name)
                await asyncio.sleep(1)
        except Exception:
            logger.exception("the indexing of %s failed, and will be tried again", name)

    async def _index_upload(self, upload: Upload, path: Path) -> None:
        try:
            index = await self._service.index(path, self._settings.fps, nullcontext())
            upload.state, upload.warnings = "ready", index.warnings
            upload.done = upload.candidates = index.candidates
            upload.duration_seconds = index.duration_seconds
            self._service.progress[path, self._settings.fps] = upload.done, upload.done
            await asyncio.to_thread(index.wait_until_saved)  # ready must still hold after a kill
        except VideoError as error:
            upload.state, upload.error = "failed", str(error).replace(str(path), upload.id)
        try:
            await asyncio.to_thread(self._uploads.note, upload)
        finally:
            self._service.progress.pop((path, self._settings.fps), None)
