"""The manual's examples run, and its links and options are real."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pytest_perfidious import plugin

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: The pages whose examples are test files. Each of the others has a test of its own.
TEST_FILES = ["README", "getting-started", "fixture-and-marker", "moving", "finding-the-cause"]
EMULATED = "--perf-engine=emulated"


def examples(name):
    [page] = (page for page in PAGES if page.stem == name)
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def test_no_page_has_examples_that_are_not_run():
    pages = {page.stem for page in PAGES if examples(page.stem)}
    assert pages == {*TEST_FILES, "python-api", "traces", "custom-counters"}


@pytest.mark.parametrize("page", TEST_FILES)
def test_examples_are_measured_and_pass(project, page):
    blocks = examples(page)
    project.write("test_page.py", "import pytest\n", *blocks)
    run = project.run("--perf", EMULATED)
    assert run.status == 0, run
    assert {name.partition("#")[0] for name, row in run.tests.items() if row["events"]} == set(
        re.findall(r"def (test_\w+)", "".join(blocks))
    )


def test_the_handle_example_counts(project):
    run = project.run(program=[project.write("page.py", *examples("python-api"))])
    assert run.status == 0, run
    assert int(re.search(r"'instructions': (\d+)", run.output)[1]) > 100_000


def test_the_reader_example_reads_a_run(project):
    project.write("test_page.py", *examples("README"))
    assert project.run("--perf", EMULATED, "--perf-trace=run.otf").status == 0
    run = project.run(program=[project.write("page.py", *examples("traces"))])
    assert run.status == 0 and "test_page.py::test_render" in run and "100%" in run, run


def test_the_custom_counter_examples_count(project):
    hook, reporting, hardware, entities = examples("custom-counters")
    project.write("shop.py", "import functools\nprice = functools.cache(abs)\n")
    project.write("conftest.py", hook)
    # What the fragments take for granted.
    project.write(
        "devices.py",
        """
        import time
        from pytest_perfidious.sources import CounterSource

        class driver:
            batches, ids = [], ()

            def program(ids, period):
                driver.ids = tuple(ids)

            def drain():
                while driver.batches:
                    yield driver.batches.pop()
        """,
        hardware,
        """
        npu, source = Npu("npu"), CounterSource("pool")
        npu.add_counter("products")
        statements = source.add_counter("statements")
        jobs = source.add_counter("jobs", cores=2)
        depth = source.add_counter("depth", kind="absolute")

        def pytest_perfidious_sources():
            return [npu, source]

        def work(core=1):
            began = ended = now = time.monotonic_ns()
            driver.batches.append((now, dict.fromkeys(driver.ids, 7)))
            batch = source.start_entity("batch", time=began)
            exec(FRAGMENTS, globals(), locals())
            source.end_entity(batch)
        """,
        f"FRAGMENTS = {reporting + entities!r}\n",
    )
    project.write(
        "test_page.py",
        """
        import devices, shop

        def test_all(perf):
            with perf.measure():
                shop.price(1), shop.price(1), shop.price(2), devices.work()
        """,
    )
    expected = {"price-misses": 2, "statements": 1, "jobs.core1": 3, "depth": 12, "products": 7}
    events = f"--perf-events={','.join(expected)}"
    run = project.run(events, EMULATED, "--perf-trace=run.json", plugins=["devices"])
    assert {event: run.counts(event).get("test_all") for event in expected} == expected, run
    trace = (project.root / "run.json").read_text("utf-8")
    assert '"transaction"' in trace and '"job 7"' in trace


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
