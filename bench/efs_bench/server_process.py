"""`efs serve` in a process of its own on a free loopback port, and a client for it."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from http.client import HTTPConnection, HTTPMessage
from pathlib import Path
from threading import local
from typing import Any, NamedTuple

from efs_fast.base.errors import EfsError


class Reply(NamedTuple):
    status: int
    body: Any
    """Parsed, if it is JSON."""
    headers: HTTPMessage


class Server(AbstractContextManager["Server"]):
    def __init__(self, flags: Iterable[object], log: Path, **environment: str) -> None:
        command = [sys.executable, "-m", "efs_fast", "serve", "--port", "0", *map(str, flags)]
        self._log, self._connections = log, local()
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, stderr=file, env=os.environ | {"EFS_API_KEY": ""} | environment
            )
        self.port = int(self.wait_for("listening")["url"].rpartition(":")[2])

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def logged(self, message: str) -> list[dict[str, Any]]:
        lines = self._log.read_text().split("\n")[:-1]
        return [
            found for line in lines if line[:1] == "{" and (found := json.loads(line))["message"] == message
        ]

    def wait_for(self, message: str) -> dict[str, Any]:
        while not (found := self.logged(message)):
            if self.process.poll() is not None:
                raise EfsError(f"the server stopped: {self._log.read_text().strip()[-500:]}")
            time.sleep(0.05)
        return found[0]

    def send(self, method: str, path: str, body: Any = None, **headers: str) -> Reply:
        """Each thread keeps a connection, for less long than the server would."""
        connection, since = getattr(self._connections, "kept", (None, 0))
        if connection is None or time.monotonic() - since > 2:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=3600)
        self._connections.kept = None, 0
        with suppress(BrokenPipeError):  # a refusal may come before the body is sent
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        data, is_json = response.read(), response.getheader("content-type") == "application/json"
        self._connections.kept = connection, time.monotonic()
        return Reply(response.status, json.loads(data) if is_json and data else data, response.headers)

    def select(self, video: str, question: str, **more: Any) -> Reply:
        return self.send("POST", "/v1/select", {"video": video, "question": question, **more})

    def metric(self, name: str) -> float:
        """0 if it has no sample yet."""
        lines = self.send("GET", "/metrics").body.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))
