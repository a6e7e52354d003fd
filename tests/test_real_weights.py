"""The published models, downloaded on first use."""

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from efs_bench.agreement import measure_agreement, stock_signals
from efs_fast import ModelError, Selector

pytestmark = pytest.mark.weights

# Each question, and the seconds between which its scene plays in examples/scenes.mp4.
SCENES = {
    "When does the ROCKET stand on its launch pad?": (0, 6),
    "What is in the cup?": (6, 11),
    "Where is the cat?": (17, 20),
    "猫はどこですか": (17, 20),
    "What is the astronaut wearing?": (20, 25),
}


@pytest.fixture(scope="module")
def expected(example, tmp_path_factory):
    """What transformers makes of the example, which is the same for every engine."""
    with Selector(preset="lite", device="cpu", cache_dir=tmp_path_factory.mktemp("stock")) as selector:
        return stock_signals(selector, example, list(SCENES))


@pytest.mark.xdist_group("lite")
@pytest.mark.own_arithmetic
@pytest.mark.parametrize("precision", ["auto", "int8"])  # the tiny models are too narrow for 8-bit layers
def test_lite_finds_each_scene_and_agrees_with_transformers(backend, precision, example, expected):
    if precision == "int8" and backend["engine"] != "openvino":
        pytest.skip("it has no INT8")
    with Selector(preset="lite", precision=precision, **backend) as selector:
        for question, (start, end) in SCENES.items():
            best = max(selector.select(example, question, k=4).frames, key=lambda frame: frame.relevance)
            assert start <= best.seconds < end, question
        events = selector.select(example, "anything", k=6, method="efs").events
        assert [event.start_seconds for event in events] == [0, 6, 11, 17, 20, 25]

        found = measure_agreement(selector, example, list(SCENES), k=8, expected=expected)
    cosine, picks = {
        "fp32": (0.9999, 0.95),
        "fp16": (0.9995, 0.95),
        "bf16": (0.999, 0.75),
        "int8": (0.995, 0.75),
    }[selector.config.precision]
    assert min(found.structure_cosine, found.relevance_cosine) >= cosine
    assert found.same_picks >= picks


@pytest.mark.xdist_group("lite")
def test_auto_says_when_it_takes_lite(example, caplog):
    index = Selector(device="cpu", cache=False).index(example, fps=0.01)
    assert "took lite" in index.warnings[0] and "took lite" in caplog.text


def test_blip2_gives_the_published_probability(device, tiny):
    """The picture, text and value are those of transformers' own test of this checkpoint."""
    try:
        name = "Salesforce/blip2-itm-vit-g"
        model = Selector(
            structure_model=tiny["dinov2"], relevance_model=name, device=device
        ).pipeline.models.relevance
    except ModelError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))
    picture = Image.open(hf_hub_download("hf-internal-testing/blip-test-image", "demo.jpg")).convert("RGB")
    text = "A woman and her dog sitting in a beach"
    assert model.tokens(text)[0].tolist() == [101, 1037, 2450, 1998, 2014, 3899, 3564, 1999, 1037, 3509, 102]
    embeddings = model.vision(model.pixels.resize(torch.from_numpy(np.array(picture))[None]).contiguous())
    assert model.display_scores(model.score([embeddings], text)).item() == pytest.approx(0.9762, abs=1e-3)
