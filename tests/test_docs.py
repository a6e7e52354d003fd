import re
import shlex
from functools import cache
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import efs_fast
from efs_fast.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def one_index(cache_dir, shared_folder):
    """The examples all ask about one video, so the test that runs first indexes it for both."""
    (cache_dir / "efs-indexes").symlink_to(shared_folder("docs-indexes"))


@pytest.mark.weights
@pytest.mark.xdist_group("lite")
def test_the_readme_command_prints_the_readme_table(one_index, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    readme = PAGES[0].read_text()
    arguments = shlex.split(re.search(r"&& efs (select .*)", readme)[1])
    result = CliRunner().invoke(app, [*arguments, "--device", "cpu"])
    rows = re.findall(r"^0:00:.*", readme, re.M)
    assert [line.strip() for line in result.stdout.splitlines()[2:6]] == rows
    assert len(list(tmp_path.glob("frames/*.png"))) == len(rows) == 4


@pytest.mark.weights
@pytest.mark.xdist_group("lite")
def test_the_python_examples_run(one_index, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(efs_fast, "Selector", cache(efs_fast.Selector))  # the same models are loaded once
    examples = [code for page in PAGES for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.S)]
    assert len(examples) >= 4
    for code in examples:
        exec(code, {})
        assert capsys.readouterr().out


def test_every_flag_of_select_is_documented():
    page = (ROOT / "docs" / "cli.md").read_text()
    options = [p for p in get_command(app).commands["select"].params if p.opts[0].startswith("-")]
    assert len(options) > 15
    assert [
        p.name for p in options if not any(f"`{flag}" in page for flag in p.opts + p.secondary_opts)
    ] == []


def test_every_file_that_the_readme_or_a_link_names_exists():
    named = re.findall(r"\b(?:examples|bench)/[\w./]+\w", PAGES[0].read_text())
    assert "examples/questions.csv" in named and [name for name in named if not (ROOT / name).exists()] == []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                page.name
            )
