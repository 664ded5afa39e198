"""The manual's examples run, and its links and options are real."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_perfidious import plugin

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/getting-started.md", "docs/fixture-and-marker.md", "docs/moving.md"]
)
def test_examples_are_measured_and_pass(project, page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    project.write("test_page.py", *blocks)
    run = project.run("--perf", "--perf-engine=emulated")
    assert run.status == 0, run
    assert {name.partition("#")[0] for name in run.counts()} == set(
        re.findall(r"def (test_\w+)", "".join(blocks))
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_options_exist(page):
    text = page.read_text("utf-8")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert set(re.findall(r"--perf-([a-z]+)", text)) <= {name for name, _, _ in plugin._OPTIONS}


def test_every_option_is_documented():
    text = (ROOT / "docs/options.md").read_text("utf-8")
    assert [name for name, _, _ in plugin._OPTIONS if f"--perf-{name}" not in text] == []


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_pass_actionlint():
    files = [*ROOT.glob("docs/workflows/*.yml"), *ROOT.glob(".github/workflows/*.yml")]
    assert len(files) >= 2 and subprocess.run(["actionlint", *files]).returncode == 0
