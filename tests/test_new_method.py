"""A new method is a file and a row. The row is added in another process, before the flags are made."""

import json
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from efs_fast.cli import app
from efs_fast.methods import METHODS
from efs_fast.methods.interface import Method, Need
from efs_kernels import Picks

PROGRAM = """
import json, sys
from dataclasses import dataclass

from efs_fast.base.arguments import WholeNumber
from efs_fast.methods import METHODS
from efs_fast.methods.interface import Method, Need, parameter
from efs_kernels import Picks


@dataclass(frozen=True)
class Opening(Method):
    skip: int = parameter(0, WholeNumber(0), "Candidates to pass over.")
    uses_models = False

    def select(self, candidates, k):
        positions = candidates.all[self.skip :][:k]
        yield Need(decodable=positions)
        return Picks(positions.tolist(), ["picked"] * len(positions), [0])


METHODS["opening"] = Opening

from typer.testing import CliRunner
from efs_fast.cli import app
from efs_fast.cli.method_flags import SweepFlags
from efs_fast.server.schemas import SelectRequest

video, *batch = sys.argv[1:]
select = ["select", video, "q", "-k", "2", "--method", "opening", "--json", "--skip"]
print(json.dumps({
    "select": json.loads(CliRunner().invoke(app, [*select, "3"]).stdout),
    "refusal": CliRunner().invoke(app, [*select, "-1"]).stderr,
    "sweep": SweepFlags(method=["opening"], skip=["0,4"]).settings(),
    "schema": SelectRequest.model_json_schema()["properties"],
    "batch": CliRunner().invoke(app, batch).stdout,
}))
"""


@pytest.mark.needs("pydantic")
def test_its_flags_sweeps_and_schema_follow_and_other_methods_results_stay(video, tmp_path):
    (tmp_path / "m.csv").write_text(f"video,question\n{video.name},q")
    batch = ["batch", str(tmp_path / "m.csv"), "--out", str(tmp_path / "out.jsonl"), "--method", "uniform"]
    assert CliRunner().invoke(app, batch).exit_code == 0
    found = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, video, *batch]))
    assert [frame["seconds"] for frame in found["select"]["frames"]] == [3, 4]
    assert found["select"]["parameters"]["skip"] == 3 and "skip must be a whole number" in found["refusal"]
    assert found["sweep"][1:] == [{"k": 16, "method": "opening"}, {"k": 16, "method": "opening", "skip": 4}]
    schema = found["schema"]
    assert schema["skip"].items() >= {"type": "integer", "description": "Candidates to pass over."}.items()
    assert "opening" in schema["method"]["description"] and "partition" not in schema
    assert "1 by an earlier run" in found["batch"]


def test_a_method_that_asks_in_rounds_computes_only_what_it_asks_for(
    make_selector, video, embedded, monkeypatch
):
    class CoarseToFine(Method):
        def select(self, candidates, k):
            coarse = candidates.all[1::4]
            best = coarse[int((yield Need(scores=coarse)).scores.argmax())]
            near = np.array([best - 1, best, best + 1])
            return Picks([int(near[int((yield Need(scores=near)).scores.argmax())])], ["picked"], [0])

    monkeypatch.setitem(METHODS, "rounds", CoarseToFine)
    selector = make_selector()
    structure, relevance = (embedded(selector, role=role) for role in ("structure", "relevance"))
    cold = selector.select(video, "a cat", 1, method="rounds")
    assert (structure, relevance, cold.cached) == ([], [3, 2], False)
    index = selector.index(video)
    assert (sum(structure), sum(relevance)) == (12, 12)
    assert index.select("a cat", 1, method="rounds").frames == cold.frames
