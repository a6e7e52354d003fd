"""Each model on one batch, for every engine and precision that can run here."""

import pytest
import torch

from efs_bench import checkpoints
from efs_bench.questions import new_questions
from efs_engines import ENGINES, PRECISIONS
from efs_fast import BackendError, Selector


@pytest.fixture(scope="session")
def models(request, tmp_path_factory):
    if (name := request.config.getoption("--models")) != "tiny":
        return {"preset": name}
    folder = tmp_path_factory.mktemp("tiny")
    structure, relevance = checkpoints.dinov2(folder / "dinov2"), checkpoints.siglip(folder / "siglip")
    return {"structure_model": structure, "relevance_model": relevance, "cache_dir": folder}


@pytest.mark.parametrize("part", ["structure", "relevance", "question"])
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("engine", ENGINES)
def test_engine(engine, precision, part, device, models, timed):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("FP16 is for GPUs")
    try:
        pair = Selector(engine=engine, precision=precision, device=device, **models).pipeline.models
    except BackendError as error:
        pytest.skip(str(error))
    model = pair.structure if part == "structure" else pair.relevance
    batch = model.pixels.probe_pictures()[torch.arange(pair.batch_size) % 3].to(device)
    if part == "question":
        questions = new_questions()
        output = timed(part, lambda rows: model.score(rows, next(questions)), [model.vision(batch)])
    else:
        output = timed(part, model.vision, batch)
    assert len(output) == len(batch) and torch.as_tensor(output).isfinite().all()
