"""`perfidious compare`, `accept` and `show`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from pytest_perfidious.cli import main
from pytest_perfidious.gate.environment import Machine
from pytest_perfidious.gate.tolerances import parse_tolerances
from tests.gate.suite import ELSEWHERE, FILE, HERE, HUNG, A, B, C, Suite, measurement, profile

M = 1_000_000
UPGRADED = Machine({"attrs": "22.1.0"})


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    return Suite(tmp_path)


@pytest.fixture
def perfidious(capsys):
    def run(*arguments):
        return main(arguments), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("old", ["old", "old.json", f"old/{HERE.folder}"])
@pytest.mark.parametrize("new", ["baselines", "new.json"])
def test_compare_explains_a_regression_between_any_two_sources(suite, perfidious, old, new):
    before = {A: measurement(M, details=profile(500_000)), B: M}
    after = {A: measurement(1_050_000, details=profile(550_000)), B: M}
    suite.report("old.json", before)
    suite.save(before)
    shutil.copytree("baselines", "old")
    suite.report("new.json", after, machine=UPGRADED)
    suite.save(after, machine=UPGRADED)

    status, text = perfidious("compare", old, new)
    assert status == 1
    for expected in ("regressed by 5.00%", "+50,000  parse", "attrs 21.4.0 -> 22.1.0", "1 ok"):
        assert expected in text
    assert perfidious("compare", old, new, "--tolerance=Instructions=6%")[0] == 0
    assert perfidious("compare", new, old)[0] == 0
    assert perfidious("compare", new, old, "--strict")[0] == 1


def test_compare_keeps_the_runs_tolerances_limits_and_spreads(suite, perfidious):
    def status(old, new, **options):
        return perfidious("compare", suite.report("a", old), suite.report("b", new, **options))[0]

    wide = parse_tolerances("10%")
    assert status({A: M}, {A: 1_050_000}, tolerances=wide) == 0
    assert status({A: M}, {A: 1_050_000}, marker={"tolerances": wide}) == 0
    assert status({A: (M, 1_030_000, 1_060_000)}, {A: 1_050_000}) == 0
    assert status({A: M}, {A: M}, marker={"limits": {"instructions": 5}}) == 1
    assert status({A: M}, {A: {"instructions": M, "cycles": 5}}) == 0


@pytest.mark.parametrize("new", [{C: M}, {B: {"cycles": M}}, {A: HUNG, B: M}, {}])
def test_compare_never_passes_what_it_could_not_compare(suite, perfidious, new):
    old = suite.report("old.json", {(A, "load"): M, B: M})
    assert perfidious("compare", old, suite.report("new.json", new))[0] == 1


def test_compare_pairs_environments_and_refuses_to_mix_them(suite, perfidious):
    suite.save({A: M})
    report = suite.report("new.json", {A: 2 * M}, environment=ELSEWHERE)
    status, text = perfidious("compare", "baselines", report)
    assert status == 2 and "CPython 3.12.1 -> CPython 3.13.0" in text
    suite.save({A: 2 * M}, environment=ELSEWHERE)
    assert perfidious("compare", "baselines", report)[0] == 0


def test_a_report_with_only_the_promised_fields_is_enough(suite, perfidious):
    for value in (1000, 1050):
        figure = {"value": value, "baseline": None, "modelled": True}
        tests = {A: {"status": "new", "reason": None, "events": {"cycles": figure}}}
        report = {"format": 1, "environment": {"engine": "emulated"}, "tests": tests}
        (suite.root / str(value)).write_text(json.dumps(report))
    status, text = perfidious("compare", "1000", "1050")
    assert status == 1 and "cycles (modelled) regressed by 5.00%" in text


def test_accept_takes_shards_of_several_environments(suite, perfidious):
    suite.save({A: M, B: M, C: M})
    suite.edit(A, tolerance="2%")
    shards = [
        suite.report("1.json", {A: measurement(2 * M, details=profile(5))}, machine=UPGRADED),
        suite.report("2.json", {B: M + 9}),
        suite.report("3.json", {A: 7}, environment=ELSEWHERE),
    ]
    assert perfidious("accept", *shards, "--note", "validates input")[0] == 0
    assert suite.entries() == {
        A: {"counts": {"instructions": 2 * M}, "note": "validates input", "tolerance": "2%"},
        B: {"counts": {"instructions": M}},
        C: {"counts": {"instructions": M}},
    }
    assert suite.counts(ELSEWHERE) == {A: 7}
    failure = suite.judge({A: measurement(3 * M, details=profile(M))}).results[0].failure
    assert "attrs 22.1.0 -> 21.4.0" in failure and "validates input" in failure
    before = suite.files()
    assert perfidious("accept", *shards)[0] == 0
    assert suite.files() == before


@pytest.mark.parametrize(
    ("only", "taken"),
    [
        (A, [f"{A}[1]", f"{A}[2]#load"]),
        (f"{A}[1]", [f"{A}[1]"]),
        ("*#load", [f"{A}[2]#load"]),
        ("./tests/", [f"{A}2", f"{A}[1]", f"{A}[2]#load"]),
    ],
)
def test_accept_takes_only_what_is_named(suite, perfidious, only, taken):
    report = suite.report("r.json", {f"{A}[1]": M, (f"{A}[2]", "load"): M, f"{A}2": M})
    assert perfidious("accept", report, "--only", only)[0] == 0
    assert list(suite.counts()) == taken


def test_accept_fails_for_what_it_leaves_out_and_prunes_only_when_told(suite, perfidious):
    suite.save({A: M, B: M, C: M})
    report = suite.report("r.json", {A: HUNG, B: 2 * M})
    status, text = perfidious("accept", report)
    assert status == 1 and "it hung" in text
    assert suite.counts() == {A: M, B: 2 * M, C: M}
    perfidious("accept", report, "--prune")
    assert suite.counts() == {A: M, B: 2 * M}


def test_accept_writes_where_the_run_looked_and_nowhere_else(suite, perfidious, monkeypatch):
    suite.folder = suite.root / "perf" / "counts"
    assert perfidious("accept", suite.report("r.json", {A: M}))[0] == 0
    assert suite.counts() == {A: M}
    suite.folder = suite.root.parent / "outside"
    assert perfidious("accept", suite.report("outside.json", {A: M}))[0] == 2
    monkeypatch.chdir("tests")
    status, text = perfidious("accept", "../r.json")
    assert status == 2 and "project's root" in text


def test_show_merges_shards_and_writes_the_other_reports(suite, perfidious):
    suite.save({A: M, B: M})
    shards = suite.report("1.json", {A: 2 * M}), suite.report("2.json", {B: M})
    status, text = perfidious("show", *shards, "--markdown=out/r.md", "--html=out/r.html")
    assert status == 0 and "regressed by 100.00%" in text
    for shown in (text, *(path.read_text("utf-8") for path in suite.root.glob("out/*"))):
        assert "1 regressed, 1 ok" in shown
    assert len(list(suite.root.glob("out/*"))) == 2


def test_show_lists_a_folder(suite, perfidious):
    suite.save({A: {"cycles": (M, 2 * M, 3 * M)}})
    suite.save({B: 5}, environment=ELSEWHERE)
    suite.edit(A, note="races")
    _, text = perfidious("show")
    for expected in ("cycles (modelled)", "1,000,000  unsteady", f"{A}: races", "CPython 3.13.0"):
        assert expected in text


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("show absent.json", "absent.json"),
        ("show tests", "holds no baselines"),
        ("show tests/test_a.py", "is empty"),
        (f"show baselines/{HERE.folder}/tests/test_a.py.json", "is not a report"),
        ("compare r.json r.json --tolerance=cyclse=1%", "no count of 'cyclse'"),
        ("accept r.json --only test_zzz", "no test in the reports matches"),
        ("accept r.json tests/test_a.py", "is empty"),
    ],
)
def test_bad_input_is_one_message_and_changes_nothing(suite, perfidious, arguments, complaint):
    suite.save({A: M})
    suite.report("r.json", {A: 2 * M})
    before = suite.files()
    status, text = perfidious(*arguments.split())
    assert (status, text.count("\n")) == (2, 1) and complaint in text
    assert suite.files() == before


def test_accept_takes_a_file_that_the_locale_cannot_spell(suite):
    report = suite.report("new.json", {"tests/test_é.py::test_a": M, A: M})
    command = [sys.executable, "-m", "pytest_perfidious", "accept", report]
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    assert subprocess.run(command, env=ascii_only).returncode == 0
    accepted = suite.files()
    assert any("test_é.py.json" in str(name) for name in accepted)
    assert subprocess.run(command, env=ascii_only | {"PYTHONUTF8": "1"}).returncode == 0
    assert suite.files() == accepted and suite.counts() == {A: M}


def test_with_no_command_it_lists_them(capsys):
    with pytest.raises(SystemExit):
        main([])
    assert "take the counts of reports" in capsys.readouterr().out


def test_what_any_report_has_measured_is_not_pruned(suite, perfidious):
    suite.save({A: M, B: M, C: M})
    without_b = suite.report("1.json", {A: M, C: M})
    with_b = suite.report("2.json", {B: M}, run={"collected": {}})
    assert perfidious("accept", without_b, with_b, "--prune")[0] == 0
    assert suite.counts() == {A: M, B: M, C: M}
    assert perfidious("accept", without_b, "--prune")[0] == 0
    assert suite.counts() == {A: M, C: M}


def test_each_shards_vanished_regions_are_pruned(suite, perfidious):
    suite.save({(A, "old"): M, (B, "old"): M})
    run = {"collected": {FILE: {A, B}}}
    shards = [suite.report(f"{n}.json", {test: M}, run=run) for n, test in enumerate((A, B))]
    perfidious("accept", *shards, "--prune")
    assert suite.counts() == {A: M, B: M}
