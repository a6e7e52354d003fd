"""Options, `start`, `end` and times in a question, through each interface."""

import io
import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import videos
from efs_fast import ArgumentError, ModelError, Query, Span
from efs_fast.cli import app
from efs_fast.methods import METHODS

pytestmark = pytest.mark.usefixtures("quick_loading")


@pytest.fixture
def minute(tmp_path):
    return videos.write(tmp_path / "minute.mp4", 240, rate=4)


@pytest.fixture
def models(tiny):
    folders = ["--structure-model", tiny["dinov2"], "--relevance-model", tiny["siglip"]]
    return [*map(str, folders), "--device", "cpu", "--engine", "torch"]


def seconds(selection):
    return [frame.seconds for frame in selection.frames]


def test_only_the_span_is_decoded_and_its_rows_are_kept(make_selector, minute, embedded):
    counts = embedded(selector := make_selector())
    cold = selector.select(minute, "a cat", 4, start="0:20", end=30)
    assert sum(counts) == cold.candidates == 10 and all(20 <= time < 30 for time in seconds(cold))
    assert cold.query.spans == [Span(20, 30)]
    assert (cold.events[0].start_seconds, cold.events[-1].end_seconds) == (20, 30)
    assert [videos.number(np.array(image)) for image in cold.images()] == [4 * t for t in seconds(cold)]
    assert selector.find(minute) is None and selector.find(minute, start=22, end=25).candidates == 3

    whole = selector.index(minute)
    assert sum(counts) == 60 and whole.select("a cat", 4, start=20, end=30).frames == cold.frames


def test_damage_outside_the_span_is_never_met(make_selector, minute):
    videos.zero_packet(minute, 200, rate=4)
    selector = make_selector()
    assert selector.select(minute, "a cat", end=30).warnings == []
    assert selector.select(minute, "a cat").warnings != []


def test_a_time_on_a_lost_frame_gets_its_neighbours(make_selector, minute):
    videos.zero_packet(minute, 208, rate=4)
    selector = make_selector()
    one, three = (selector.select(minute, "What is shown at 0:52?", k) for k in (1, 3))
    assert (seconds(one), seconds(three)) == ([51], [50, 51, 53]) and one.warnings


def test_scores_that_are_not_numbers_are_the_models_fault(make_selector, video, replace_run):
    index = (selector := make_selector()).index(video)
    replace_run(selector.pipeline.models.relevance.head, lambda run, *inputs: run(*inputs) * np.nan)
    for ask in (index.select, index.scores):
        with pytest.raises(ModelError, match="NaN"):
            ask("a cat")


@pytest.mark.parametrize("method", METHODS)
def test_every_method_follows_a_time_and_reads_options(method, make_selector, minute):
    question = "What happens between 0:20 and 0:30?\nA. a cat sleeps\nB. a dog barks"
    selection = make_selector().select(minute, question, 4, method=method)
    assert selection.query == Query("What happens?", ["a cat sleeps", "a dog barks"], [Span(20, 30)], None)
    assert len(selection.frames) == 4 and all(20 <= time < 30 for time in seconds(selection))


def test_a_moment_gets_the_frames_around_it(make_selector, minute):
    index = make_selector().index(minute)
    assert seconds(index.select("What is shown at 0:45?", 1)) == [45]
    assert seconds(index.select("What is shown at 0:45?", 5)) == [43, 44, 45, 46, 47]
    assert seconds(index.select("Is it the same at 0:05 and 0:50?", 2)) == [5, 50]
    assert index.select("What is shown at 0:45?", literal=True).candidates == 60


def test_a_span_outside_the_video_or_the_index_is_refused(make_selector, minute):
    selector = make_selector()
    with pytest.raises(ArgumentError, match=r"outside the video, which ends at 0:01:00\.00"):
        selector.select(minute, "a cat", start="2:00")
    with pytest.raises(ArgumentError, match="no frame is sampled"):
        selector.select(minute, "a cat", start=3.2, end=3.4)
    assert seconds(selector.select(minute, "a cat", start=58, end=1000)) == [58, 59]
    part = selector.index(minute, start=10, end=20)
    assert seconds(part.select("a cat")) == list(range(10, 20))
    with pytest.raises(ArgumentError, match="outside this index"):
        part.select("a cat", start=30)


@pytest.mark.parametrize("relevance", ["siglip", "blip2"])
def test_scores_are_the_relevance_of_every_candidate(relevance, make_selector, tiny, video):
    index = make_selector(relevance_model=tiny[relevance]).index(video)
    for arguments in ({}, {"options": ["a dog", "a cup"]}):
        times, scores = index.scores("Hello. Where is the cat?", **arguments)
        frames = index.select("Hello. Where is the cat?", 12, **arguments).frames
        assert (times.tolist(), scores.tolist()) == (list(range(12)), [frame.relevance for frame in frames])


def test_a_very_long_question_is_cut_with_a_warning(make_selector, video):
    selection = make_selector().select(video, "first " + "word " * 1900 + "last", literal=True)
    text = selection.query.text
    assert text.startswith("first") and text.endswith("last") and len(text) < 3000
    assert "tokens of the question were scored" in selection.warnings[0]


def test_options_reach_the_answering_model_once(make_selector, video):
    selector, typed = make_selector(), "Who?\nA. a cat\nB. a dog"
    for selection in (
        selector.select(video, "Who?", options=["A. a cat", "B. a dog"]),
        selector.select(video, typed),
    ):
        assert selection.messages()[0]["content"][-1]["text"].strip() == typed


def test_the_contact_sheet_shows_the_picks_in_order(make_selector, video):
    selection = make_selector().select(video, "a cat", 3)
    sheet = np.array(selection.contact_sheet(columns=1))
    for n, image in enumerate(selection.images()):
        top = 4 + n * (len(sheet) - 4) // 3
        assert np.array_equal(sheet[top : top + videos.HEIGHT, 4 : 4 + videos.WIDTH], image)
    assert Image.open(io.BytesIO(selection._repr_jpeg_())).size == selection.contact_sheet().size


@pytest.mark.needs("sklearn")
def test_the_command_line_and_its_report(models, minute, tmp_path):
    flags = [
        "--start",
        "0:20",
        "--end",
        "40",
        "--option",
        "<b>red",
        "--option",
        "blue",
        "--focus",
        "0.5",
        "-k",
        "4",
    ]
    command = ["select", str(minute), "Which colour?", *flags, *models]
    printed = CliRunner().invoke(app, [*command, "--report", str(tmp_path / "report.html")]).stdout
    assert (
        'looked for "Which colour?", with the options <b>red | blue, at 0:00:20.00 to 0:00:40.00' in printed
    )
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;red" in page and "on a scene that stands out" in page
    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert (found["candidates"], found["parameters"]["focus"]) == (20, 0.5)
    assert CliRunner().invoke(app, [*command, "--start", "soon"]).exit_code == 2
    indexed = CliRunner().invoke(app, ["index", str(minute), "--end", "5", "--json", *models]).stdout
    assert json.loads(indexed)["candidates"] == 5


def test_a_manifest(models, minute, tmp_path):
    rows = [
        "video,question,start,end,A,B",
        "V,q,0:20,30,red,blue",
        "V,q,,,,",
        "V,q,soon,,,",
        "V,q,90,,,",
        "V,q,55,,,",
    ]
    (tmp_path / "m.csv").write_text("\n".join(rows).replace("V", minute.name))
    CliRunner().invoke(app, ["batch", str(tmp_path / "m.csv"), "--out", str(tmp_path / "out.jsonl"), *models])
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [line.get("candidates") for line in lines] == [10, 60, None, None, 5]
    assert (lines[0]["query"]["text"], lines[0]["query"]["options"]) == ("q", ["red", "blue"])
    assert "start must be" in lines[2]["error"] and "outside the video" in lines[3]["error"]


@pytest.mark.needs("fastapi")
def test_the_server(serving, make_selector, minute, embedded):
    counts = embedded(selector := make_selector())
    with serving(selector) as client:

        def ask(**body):
            return client.post("/v1/select", json={"video": minute.name, "question": "q", **body})

        answer = ask(start="0:20", end=30, options=["red", "blue"], focus=1).json()
        assert answer["candidates"] == sum(counts) == 10 and answer["query"]["options"] == ["red", "blue"]
        assert answer["query"]["spans"] == [{"start_seconds": 20, "end_seconds": 30}]
        assert ask(start=50).json()["query"]["spans"] == [{"start_seconds": 50, "end_seconds": 60}]
        assert [ask(**body).json()["parameters"]["method"] for body in ({}, {"alpha": 0.5})] == [
            "efs-plus",
            "efs",
        ]
        for body in (
            {"start": 90},
            {"start": 5, "end": 5},
            {"focus": 2},
            {"question": "What is shown at 9:00?"},
        ):
            assert ask(**body).status_code == 422, body
