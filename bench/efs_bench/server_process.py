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
    """Hold the status, body and headers of an HTTP response."""

    status: int
    body: Any
    """The parsed value if the response is JSON, and otherwise the bytes."""
    headers: HTTPMessage


class Server(AbstractContextManager["Server"]):
    """Run `efs serve` in a child process, and send it requests.

    The constructor returns once the server listens, which may be before its models are ready. Leaving the
    `with` block kills the process.

    Args:
        flags: Extra command-line arguments for `efs serve`.
        log: The file that receives the server's standard error.
        **environment: Extra environment variables. `EFS_API_KEY` is empty unless given here.

    Raises:
        EfsError: If the server exits before it listens.
    """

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
        """Return the JSON log lines so far whose `message` field equals `message`."""
        lines = self._log.read_text().split("\n")[:-1]
        return [
            record for line in lines if line[:1] == "{" and (record := json.loads(line))["message"] == message
        ]

    def wait_for(self, message: str) -> dict[str, Any]:
        """Wait until the server logs `message`, and return the first such line.

        Raises:
            EfsError: If the server exits first.
        """
        while not (records := self.logged(message)):
            if self.process.poll() is not None:
                raise EfsError(f"the server stopped: {self._log.read_text().strip()[-500:]}")
            time.sleep(0.05)
        return records[0]

    def send(self, method: str, path: str, body: Any = None, **headers: str) -> Reply:
        """Send one HTTP request and return the response.

        Each thread reuses its connection, but drops it after two idle seconds, before the server would.

        Args:
            method: The HTTP method.
            path: The URL's path.
            body: A dict to send as JSON, or a body to send unchanged.
            **headers: Request headers.
        """
        connection, last_used = getattr(self._connections, "kept", (None, 0))
        if connection is None or time.monotonic() - last_used > 2:
            connection = HTTPConnection("127.0.0.1", self.port, timeout=3600)
        self._connections.kept = None, 0
        with suppress(BrokenPipeError):  # the server may refuse before the whole body is sent
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
        response = connection.getresponse()
        data, is_json = response.read(), response.getheader("content-type") == "application/json"
        self._connections.kept = connection, time.monotonic()
        return Reply(response.status, json.loads(data) if is_json and data else data, response.headers)

    def select(self, video: str, question: str, **more: Any) -> Reply:
        """Send a `/v1/select` request, with `more` as extra keys of its body."""
        return self.send("POST", "/v1/select", {"video": video, "question": question, **more})

    def metric(self, name: str) -> float:
        """Return the sum of the Prometheus samples that start with `name`, or 0 if there are none."""
        lines = self.send("GET", "/metrics").body.decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))
