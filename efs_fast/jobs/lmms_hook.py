"""Gives lmms-eval the frames that efs-fast picked for a question, as a video of only those frames.

`efs lmms` copies this file into the task's folder. It runs in lmms-eval's environment, which cannot hold
efs-fast too, so it imports nothing from it.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).absolute().parent


@cache
def _by_video() -> dict[str, list[dict[str, Any]]]:
    found: dict[str, list[dict[str, Any]]] = {}
    for line in map(json.loads, (_FOLDER / "results.jsonl").read_bytes().splitlines()):
        if "clip" in line:
            found.setdefault(line["video"], []).append(line)
    return found


def doc_to_visual(doc: dict[str, Any]) -> list[str]:
    texts = {str(value).strip() for value in doc.values() if isinstance(value, str | int)}
    lines = [
        line
        for video in texts
        for line in _by_video().get(video, [])
        if line["id"] in (None, *texts) and doc["question"].strip().startswith(line["bare_question"])
    ]
    lines = [line for line in lines if line["bare_question"] in texts] or lines
    if len({tuple(frame["frame_index"] for frame in line["frames"]) for line in lines}) != 1:
        raise LookupError(f"{_FOLDER} has {len(lines)} selections for this row, and needs one: {doc}")
    # Some models would score a missing clip as a wrong answer.
    return [str((_FOLDER / lines[0]["clip"]).resolve(strict=True))]
