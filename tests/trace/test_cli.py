import io
import json

import pytest

from pytest_perfidious.cli import main
from pytest_perfidious.cli import trace as command
from pytest_perfidious.reports import json_report
from pytest_perfidious.trace.export import write_trace
from tests.trace.making import calls, read_all, report, result, timeline

REPORT = report(
    result("t.py::slow\x1b[2J", timeline(0, 8_000_000), {"instructions": 1234}),
    result("t.py::quick", timeline(9_000_000, 10_000_000), {"instructions": 66}),
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_trace(tmp_path / "t.otf", REPORT)

    def run(*arguments, status=0):
        assert main(["trace", *arguments]) == status
        return "".join(capsys.readouterr())

    return run


def test_print_names_functions_and_counters(run):
    text = run("print", "t.otf")
    assert "9000000  pytest  Enter function='t.py::quick'" in text
    assert "CounterValue counter='instructions' value=1300" in text
    assert "\x1b" not in text
    lines = run("print", "t", "--kind=statistics", "--limit=2").splitlines()
    assert [line.split()[2] for line in lines] == ["FunctionSummary"] * 2
    lines = run("print", "t", "--from=9500000").splitlines()
    assert lines[0].split()[:3] == ["9000000", "pytest", "EnterSnapshot"]
    assert "slow" not in "".join(lines)


def test_summary_gives_time_by_function(run):
    rows = [line.split() for line in run("summary", "t.otf").splitlines()]
    assert ["run", "pytest", "1", "10.000", "1.000"] in rows
    assert [r"t.py::slow\x1b[2J", "pytest", "1", "8.000", "8.000"] in rows
    assert ["instructions", "6", "0", "1,300"] in rows
    assert "and 2 more" in run("summary", "t.otf", "--limit=1")


def test_conversions_lose_nothing(run, tmp_path):
    before = read_all("t")
    run("convert", "t.otf", "packed.otf.z")
    run("convert", "packed.otf", "packed.otf")
    assert read_all("packed") == before
    (tmp_path / "report.json").write_bytes(json_report.render(REPORT))
    run("convert", "report.json", "direct.json")
    run("convert", "t.otf", "t.json")
    assert (tmp_path / "t.json").read_text() == (tmp_path / "direct.json").read_text()
    assert "would replace" in run("convert", "report.json", "report.json", status=2)


def test_bad_input_is_one_message_and_leaves_no_file(run, tmp_path):
    assert "no such trace: 'other.otf'" in run("print", "other.otf", status=2)
    assert "not an OTF trace" in run("summary", "t.json", status=2)
    assert "NAME.otf" in run("convert", "t.otf", "t.svg", status=2)
    data = json.loads(json_report.render(REPORT))
    data["tests"]["t.py::quick"]["timeline"]["start"] = "soon"
    (tmp_path / "report.json").write_text(json.dumps(data))
    assert "report.json" in run("convert", "report.json", "out.otf", status=2)
    events = tmp_path / "t.1.events"
    events.write_bytes(events.read_bytes()[:100])
    assert "t.1.events, byte 100: truncated" in run("convert", "t", "out.json", status=2)
    assert not list(tmp_path.glob("*out*"))


def test_long_work_draws_a_bar_on_a_terminal(run, tmp_path, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    calls(tmp_path / "t.otf")
    monkeypatch.setattr(command, "PROGRESS_DELAY", 0)
    assert "%|" not in run("summary", "t")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    run("summary", "t")
    assert "%|" in terminal.getvalue()
