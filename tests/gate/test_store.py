import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_perfidious.errors import FileFormatError, SettingError
from pytest_perfidious.gate import files
from pytest_perfidious.gate.baselines import Baselines, engines_with_baselines
from pytest_perfidious.gate.environment import Environment, Machine
from pytest_perfidious.gate.store import save
from tests.gate.suite import (
    AWKWARD,
    ELSEWHERE,
    FILE,
    HERE,
    A,
    B,
    Suite,
    measurement,
    profile,
)

M = 1_000_000
UPGRADED = Machine({"attrs": "22.1.0"}, "avx2 sse2")
HARDWARE = Environment({"engine": "hardware", "cpu": "one"})


def test_the_format(suite):
    suite.save({B: {"instructions": (M, M + 2, M + 5), "cycles": 7}, (A, "load"): 5})
    assert suite.path().read_bytes().decode().split("\n") == [
        "{",
        '  "format": 1,',
        '  "tests": {',
        f'    "{A}#load": {{"counts": {{"instructions": 5}}, "region": "load"}},',
        f'    "{B}": {{"counts": {{"cycles": 7, "instructions": 1000000}}, '
        '"spread": {"instructions": 2}}',
        "  }",
        "}",
        "",
    ]


def test_an_unchanged_save_touches_nothing_and_small_steps_cannot_creep(suite):
    suite.save({A: measurement(M, details=profile(5))})
    before = suite.files()
    suite.save({A: measurement(1_008_000, details=profile(9))}, machine=UPGRADED)
    assert suite.files() == before
    assert suite.judge({A: 1_016_000}).failed


def test_a_save_keeps_other_events_and_what_people_wrote(suite):
    suite.save({A: {"instructions": M, "cycles": 7}})
    suite.edit(A, tolerance={"Instructions": "5%"}, note="héllo", owner={"team": ["x"]})
    assert not suite.judge({A: 1_040_000}).failed
    suite.save({A: 2 * M})
    assert suite.entries()[A] == {
        "counts": {"cycles": 7, "instructions": 2 * M},
        "note": "héllo",
        "owner": {"team": ["x"]},
        "tolerance": {"Instructions": "5%"},
    }


def test_a_failure_names_what_changed_since_that_entry_was_saved(suite):
    suite.save({A: measurement(M, details=profile(500_000))})
    suite.save({B: M}, machine=UPGRADED)
    slower = measurement(2 * M, details=profile(1_500_000))
    a, b = suite.judge({A: slower, B: 2 * M}, machine=UPGRADED).results
    assert "attrs 21.4.0 -> 22.1.0" in a.failure and "+1,000,000  parse" in a.failure
    assert "attrs" not in b.failure


def test_a_passing_run_never_reads_the_machine(suite):
    suite.save({A: M})
    suite.report("report.json", {A: M}, machine=pytest.fail)
    assert not suite.save({A: M}, machine=pytest.fail).failed


@pytest.mark.parametrize(
    "damage", [lambda text: "<<<<<<<", lambda text: text.replace('"parse"', "null")]
)
def test_a_damaged_explanation_is_never_fatal(suite, damage):
    suite.save({A: measurement(M, details=profile(5))})
    causes = suite.path(suffix=".causes.json")
    causes.write_text(damage(causes.read_text()))
    slower = measurement(2 * M, details=profile(9))
    failure = suite.judge({A: slower}).results[0].failure
    assert "regressed by 100.00%" in failure and "no usable profile in its .causes.json" in failure
    suite.save({A: slower})
    assert "parse" in causes.read_text()


def test_an_explanation_of_other_counts_is_not_used(suite):
    suite.save({A: M})
    suite.edit(A, counts={"instructions": 5})
    assert "attrs" not in suite.judge({A: M}, machine=UPGRADED).results[0].failure


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_another_editor_saves_it_reads_the_same(suite, encoding):
    suite.save({f"{A}[é]": M, B: 5})
    expected = Baselines(suite.folder, HERE).file(FILE)
    data = {"tests": dict(reversed(suite.entries().items())), "format": 1}
    text = json.dumps(data, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    suite.path().write_bytes(text.encode(encoding))
    assert Baselines(suite.folder, HERE).file(FILE) == expected


def entry(fields):
    return lambda _: f'{{"format": 1, "tests": {{"t": {{"counts": {{"n": 1}}, {fields}}}}}}}'


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda text: text[:60], "cut short"),
        (lambda text: "", "is empty"),
        (lambda text: text.replace(": 1,", ": 2,"), "newer format 2"),
        (lambda text: text.replace('{\n    "', '{\n<<<<<<< HEAD\n"'), "conflict marks at line 4"),
        (lambda text: text.replace("test_b", "test_a"), "there twice"),
        (lambda text: text.replace("1000000", "NaN"), "must be a number"),
        (lambda text: text.replace("1000000", "true"), "must be a number"),
        (lambda text: text.replace("1000000", "1,000,000"), "line 4, column"),
        (lambda text: text.replace("}}\n", "}},\n"), "comma after the last item.* line 5"),
        (lambda text: "[]", "no baseline"),
        (lambda text: "[" * 500_000, "nested"),
        (entry('"deep": ' + "[" * 99 + "]" * 99), "nested"),
        (entry('"tolerance": "lots"'), "entry 't': bad tolerance"),
        (entry('"tolerance": {"m": "1%"}'), "no count of 'm'"),
        (entry('"tolerence": "1%"'), "no effect"),
        (entry('"limit": 5'), "no effect"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_written(suite, damage, complaint):
    suite.save({A: M, B: M})
    pending = suite.judge({"a.py::test_first": M, A: 2 * M}, saving=True)
    suite.path().write_text(damage(suite.path().read_text()))
    before = suite.files()
    for use in (
        lambda: Baselines(suite.folder, HERE).check([FILE]),
        lambda: save(pending, suite.folder),
    ):
        with pytest.raises(FileFormatError, match=complaint) as error:
            use()
        assert str(suite.path()) in str(error.value)
    assert suite.files() == before


def test_an_oversized_file_is_refused(suite, monkeypatch):
    suite.save({A: M})
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(FileFormatError, match="larger than the limit"):
        suite.judge({A: M})


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(name=st.text(), region=st.none() | st.text())
def test_any_id_is_a_safe_key(tmp_path_factory, name, region):
    suite = Suite(tmp_path_factory.mktemp("ids"))
    tests = {(f"{A}[{text}]", region): M for text in (name, *AWKWARD)}
    suite.save(tests)
    assert not suite.judge(tests, strict=True).failed
    assert suite.path().read_bytes().count(b"\n") == len(tests) + 5


@pytest.mark.parametrize(
    "file", ["../../up.py", "/root.py", "C:\\x.py", "a/%2E./b.py", "environment"]
)
def test_any_test_file_is_stored_inside_the_folder(suite, file):
    suite.save({f"{file}::test": M})
    assert Baselines(suite.folder, HERE).test_files() == [file]
    assert not suite.judge({f"{file}::test": M}, strict=True).failed


def test_saves_at_once_all_land(suite):
    suite.save({A: M})
    stores = [Baselines(suite.folder, HERE) for _ in range(16)]
    for store in stores:
        store.check([FILE])
    reports = [suite.judge({f"{B}[{n}]": n}, saving=True) for n in range(16)]
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda r, known: save(r, suite.folder, known=known), reports, stores))
    assert suite.counts() == {A: M} | {f"{B}[{n}]": n for n in range(16)}


def test_killed_saves_leave_every_file_whole():
    script = Path(__file__).parents[2] / "benchmarks" / "store.py"
    command = [sys.executable, script, "--kills=5"]
    assert subprocess.check_output(command, text=True).startswith("5 saves killed")


def test_git_sees_only_the_baselines(suite):
    suite.save({A: M})
    subprocess.run(["git", "init", "-q"], cwd=suite.folder, check=True)
    listed = subprocess.check_output(
        ["git", "ls-files", "--others", "--exclude-standard"], cwd=suite.path().parents[1]
    )
    assert listed.decode().split() == ["environment.json", f"{FILE}.causes.json", f"{FILE}.json"]


def test_a_folder_that_cannot_be_made_is_a_clear_error(suite):
    with pytest.raises(SettingError, match="cannot save baselines"):
        save(suite.judge({A: M}, saving=True), suite.root / FILE / "below")


def test_a_renamed_environment_folder_is_still_found(suite):
    suite.save({A: M})
    (suite.folder / HERE.folder).rename(suite.folder / "ci")
    assert suite.judge({A: 2 * M}).results[0].status == "regressed"


def test_baselines_that_lost_their_environment_are_not_taken_for_none(suite):
    suite.save({A: M}, environment=ELSEWHERE)
    (suite.folder / ELSEWHERE.folder / "environment.json").unlink()
    with pytest.raises(FileFormatError, match="is missing"):
        suite.judge({A: 2 * M})


def test_a_snapshot_needs_no_disk(suite):
    suite.save({A: measurement(M, details=profile(5))})
    snapshot = pickle.loads(pickle.dumps(Baselines(suite.folder, HERE).snapshot()))
    suite.folder.rename(suite.root / "away")
    found = Baselines.from_snapshot(snapshot, HERE).entry(FILE, A)
    assert found.counts == {"instructions": M} and "profile" in found.context().details
    with pytest.raises(SettingError, match=r"3\.12\.1 -> CPython 3\.13\.0"):
        Baselines.from_snapshot(snapshot, ELSEWHERE)


def test_auto_prefers_the_engine_whose_baselines_fit_this_machine(suite):
    assert engines_with_baselines(suite.folder) == []
    assert "tied to this model of CPU" in suite.save({A: M}, environment=HARDWARE).notices[-1]
    assert "tied" not in suite.save({B: M}, environment=HARDWARE).notices[-1]
    assert engines_with_baselines(suite.folder) == ["hardware"]
    suite.save({A: M})
    other_cpu = Environment({"engine": "hardware", "cpu": "two"})
    assert engines_with_baselines(suite.folder, [other_cpu, HERE]) == ["emulated"]
