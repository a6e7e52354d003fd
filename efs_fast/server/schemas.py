"""What is sent and what comes back."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from efs_fast.config import Config
from efs_fast.methods.recipe import METHODS
from efs_fast.results.selection import Event, SelectedFrame
from efs_kernels import Params


class SelectRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        json_schema_extra={"examples": [{"video": "talk.mp4", "question": "When does it fail?", "k": 8}]},
    )

    video: str = Field(max_length=4096, description="A path under the video root, or an upload's id.")
    question: str
    k: int = Params.k
    events: int = Params.events
    alpha: float = Params.alpha
    delta: float = Params.delta
    window: int = Params.window
    method: str = Field("efs", description=", ".join(METHODS))
    fps: float | None = Field(None, description="The server's by default. Each rate has its own index.")
    images: bool = Field(False, description="Give each frame a `jpeg`, in base64.")
    max_side: int | None = Field(None, ge=1, le=65_500, description="Shrink the images to fit this.")

    def query(self) -> dict[str, Any]:
        """The arguments of `VideoIndex.select`."""
        return self.model_dump(exclude={"video", "fps", "images", "max_side"})


class Answer(BaseModel):
    video: str
    question: str
    candidates: int
    cached: bool
    frames: list[SelectedFrame]
    events: list[Event]
    config: Config
    parameters: dict[str, Any]
    timings: dict[str, float]
    warnings: list[str]


class Upload(BaseModel):
    id: str
    size_bytes: int
    state: Literal["queued", "indexing", "ready", "failed"]
    done: int = Field(default=0, description="Candidates that are indexed.")
    candidates: int | None = None
    duration_seconds: float | None = None
    warnings: list[str] = []
    error: str | None = None


class Problem(BaseModel):
    detail: str
