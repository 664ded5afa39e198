import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.gate.tolerances import parse_tolerances
from pytest_perfidious.reports import html, json_report, markdown, terminal, write
from tests.gate.suite import AWKWARD, HUNG, MACHINE, A, B, C, Suite, measurement, profile

IO = {
    "/data/a.db": {
        "read": {"calls": 3, "bytes": 4096},
        "write": {"calls": 0, "bytes": 0},
        "other": {"calls": 0},
        "errors": {"calls": 0},
    }
}


def rich_report(suite):
    suite.save({A: measurement(1000, details=profile(1)), C: 5})
    tests = {A: measurement(1500, details={"io": IO, **profile(2)}), B: HUNG}
    tests[f"{B}[{AWKWARD}]", "load"] = {"instructions": 6, "cycles": 3}
    return suite.judge(tests, tolerances=parse_tolerances("2%"), marker={"line": 3})


def test_it_holds_the_promised_fields(suite):
    data = json.loads(json_report.render(rich_report(suite)))
    assert (data["format"], data["environment"]["engine"]) == (1, "emulated")
    test = data["tests"][A]
    assert (test["status"], test["reason"], test["io"]) == ("regressed", None, IO)
    promised = {"value": 1500, "baseline": 1000, "modelled": False}
    assert test["events"]["instructions"].items() >= promised.items()
    assert (data["tests"][B]["status"], data["tests"][B]["reason"]) == ("not-measured", "it hung")
    assert data["tests"][f"{B}[{AWKWARD}]#load"]["events"]["cycles"]["modelled"] is True


def test_it_reads_back_whole(suite):
    report, path = rich_report(suite), suite.root / "new" / "report.json"
    write(path, json_report.render(report))
    assert json_report.read(path) == report
    assert json_report.read(path).machine() == MACHINE


def test_a_path_that_cannot_be_written_is_a_clear_error(tmp_path):
    with pytest.raises(SettingError, match="cannot write the report"):
        write(tmp_path, "")


def places(data):
    for key in list(data) if isinstance(data, dict) else range(len(data)):
        yield data, key
        if isinstance(data[key], dict | list):
            yield from places(data[key])


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    suite = Suite(tmp_path_factory.mktemp("report"))
    return suite.root / "report.json", json_report.render(rich_report(suite))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.data(), st.sampled_from([None, True, -1, 1e300, float("nan"), "x", [], [[]], {"x": 1}]))
def test_any_wrong_value_is_our_error_or_harmless(written, data, wrong):
    path, content = written
    document = json.loads(content)
    holder, key = data.draw(st.sampled_from(list(places(document))))
    holder[key] = wrong
    path.write_text(json.dumps(document))
    try:
        report = json_report.read(path)
    except FileFormatError as error:
        assert str(path) in str(error)
    else:
        assert terminal.summary(report) and markdown.render([report]) and html.render([report])
