"""`efs-bench quality` on edited footage and on QVHighlights' signals."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import videos
from efs_bench.cli import app
from efs_bench.quality.edited import found_and_depth, longest_gap
from efs_fast import sample_frames
from efs_fast.jobs.tables import read_records

BENCH = Path(__file__).parent.parent / "bench"
pytestmark = [pytest.mark.usefixtures("quick_loading"), pytest.mark.needs("pywt")]


def quality(*arguments, status=0):
    result = CliRunner().invoke(app, ["quality", *map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else json.loads(result.stdout)


def test_the_measures():
    assert found_and_depth([1, 10, 11, 20], [(10, 20)]) == (1, 0.5)
    assert found_and_depth([10, 30], [(10, 11), (40, 41)]) == (0.5, 0.5)
    assert found_and_depth([10], [(10, 11)]) == (1, 1)
    assert longest_gap([10, 20, 30, 40], 100) == 2.4


def test_both_halves_of_the_labelled_questions_have_every_kind():
    records = read_records(BENCH / "edited_questions.csv", lambda names: "question" in names)
    rows = [record.values for record in records]
    tune, test = ({row["kind"] for row in rows if row["half"] == half} for half in ("tune", "test"))
    assert len(rows) >= 60 and tune == test >= {"subject", "action", "count", "text", "whole"}


def test_the_reel_has_the_evidence_where_its_manifest_says(tiny, tmp_path):
    for n in range(2):
        videos.write(
            tmp_path / f"{n}.mp4", 100, draw=lambda at, _, n=n: videos.picture(10 * n + at // 20, n)[:72]
        )
    header = "video,evidence,question,A,B,answer\n"
    (tmp_path / "questions.csv").write_text(header + "0.mp4,0-1,q,x,y,A\n1.mp4,2-4,r,x,y,B\n,,Summarise.,,,")
    flags = ["--structure-model", tiny["dinov2"], "--relevance-model", tiny["siglip"], "--engine", "torch"]
    report = quality(tmp_path, *flags, "--forms", BENCH / "edited_forms.csv", "--keep", tmp_path / "kept")[
        "edited"
    ]
    by_k, by_form, _, gaps = (table["rows"] for table in report["tables"])
    assert by_k["efs-plus"]["k = 16"] == [1, 1] and by_k["uniform"]["k = 4"] == [0.5, 0.25]
    assert {"bare", "options", "exam"} <= set(by_form["efs"]) and gaps["uniform"]["k = 16"] == [1, 1]
    shown = [videos.number(frame.pixels) for frame in sample_frames(tmp_path / "kept/reel.mp4")]
    last = json.loads((tmp_path / "kept/questions.jsonl").read_text().splitlines()[-1])
    assert last["evidence_seconds"] == [[7, 9]] and shown[7:9] == [12, 13]

    (tmp_path / "questions.csv").write_text(header + "0.mp4,4-9,q,x,y,A")
    assert "row 2" in quality(tmp_path, *flags, status=1)


def test_qvhighlights(tmp_path):
    rng, saliency = np.random.default_rng(0), np.full((3, 40, 3), -1)
    saliency[:, 10:20] = saliency[:, 30] = 2
    signals = {"video": range(3), "n": [40] * 3, "run": [1] * 3, "saliency": saliency}
    signals |= {"caption_features": rng.normal(size=(3, 40, 8)), "query_features": rng.normal(size=(3, 8))}
    np.savez(tmp_path / "qvh.npz", **signals, rel_zero_shot=(saliency[..., 0] > 0) - np.arange(40) / 100)
    report = quality("--qvhighlights", tmp_path / "qvh.npz")["qvhighlights"]
    assert report["queries"] == {"short": 3, "long": 3}
    assert report["tables"][0]["rows"]["topk"]["short, k = 8"] == [0.5, 1]
    np.savez(tmp_path / "other.npz", **signals)
    assert "does not hold" in quality("--qvhighlights", tmp_path / "other.npz", status=1)
