"""The rules that are about a whole run."""

import pytest

from tests.gate.suite import ELSEWHERE, FILE, HUNG, A, B, C

M = 1_000_000
OTHER = "tests/test_other.py::test_other"


def said(report):
    return "\n".join(report.problems + report.notices)


def test_with_no_baselines_it_passes_and_says_how_to_save(suite):
    report = suite.judge({A: M})
    assert not report.failed and "pytest --perf-save" in said(report)
    assert not suite.folder.exists()


def test_baselines_for_another_environment_only_fail_the_run(suite):
    suite.save({A: M}, environment=ELSEWHERE)
    [problem] = suite.judge({A: M}).problems
    assert "python CPython 3.13.0 -> CPython 3.12.1" in problem
    assert "--perf-against" in problem and "--perf-save" in problem
    assert not suite.save({A: M}).failed
    assert not suite.judge({A: M}).failed


def test_matching_none_of_a_files_baselines_fails_the_run(suite):
    suite.save({A: M})
    assert "Nothing was compared" in suite.judge({B: M}).problems[0]
    assert not suite.judge({A: M, B: M}).failed
    assert not suite.judge({OTHER: M}).failed


def test_measuring_none_of_the_marked_tests_fails_the_run(suite):
    assert suite.judge({A: HUNG}).problems == ("Tests are marked, but none could be measured.",)
    assert suite.judge({}, run={"marked": {A}, "passed": {A}}).failed
    assert not suite.judge({A: HUNG, B: M}).failed


def test_a_save_that_leaves_a_test_out_fails_and_saves_the_rest(suite):
    [problem] = suite.save({A: HUNG, B: M}).problems
    assert "left out" in problem and A in problem
    assert suite.counts() == {B: M}


@pytest.mark.parametrize("strict", [False, True])
def test_with_no_marked_test_it_names_the_marker(suite, strict):
    report = suite.judge({}, strict=strict)
    assert report.failed == strict
    assert "pytest.mark.counters" in said(report) and "--perf-all" in said(report)


def test_a_skipped_failed_or_deselected_test_keeps_its_entry(suite):
    suite.save({A: M, B: M, C: M})
    run = {"collected": {FILE: {A, B, C}}, "marked": {A, B}}
    assert not suite.judge({A: M}, run=run, strict=True).failed
    suite.save({A: 2 * M}, run=run, prune=True)
    assert suite.counts() == {A: 2 * M, B: M, C: M}


def test_a_file_not_collected_whole_loses_nothing(suite):
    suite.save({A: M, B: M})
    suite.save({A: M}, run={"collected": {}}, prune=True)
    suite.save({OTHER: M}, prune=True)
    assert suite.counts() == {A: M, B: M}


def test_a_vanished_test_is_shown_fails_strictly_and_goes_only_when_pruned(suite):
    suite.save({A: M, B: M})
    report = suite.judge({A: M})
    assert not report.failed and B in said(report) and "--perf-prune" in said(report)
    assert suite.judge({A: M}, strict=True).failed
    suite.save({A: M})
    assert B in suite.counts()
    assert not suite.save({A: M}, prune=True, strict=True).failed
    assert suite.counts() == {A: M}


def test_a_deleted_files_baselines_are_pruned_with_their_causes(suite):
    suite.save({A: M, OTHER: M})
    (suite.root / FILE).unlink()
    assert suite.save({OTHER: M}, prune=True).vanished == {FILE: (A,)}
    assert not list(suite.folder.rglob("test_a*"))


def test_a_renamed_region_has_vanished(suite):
    suite.save({(A, "load"): M, (A, "dump"): M})
    report = suite.judge({(A, "load"): M}, strict=True)
    assert report.failed and report.vanished == {FILE: (f"{A}#dump",)}
    suite.save({(A, "load"): M, (A, "write"): M}, prune=True)
    assert list(suite.counts()) == [f"{A}#load", f"{A}#write"]


def test_an_unmeasured_test_with_regions_fails_and_keeps_them(suite):
    suite.save({(A, "load"): M, B: M})
    report = suite.judge({A: HUNG, B: M})
    assert report.failed and not report.vanished
    suite.save({A: HUNG, B: M}, prune=True)
    assert f"{A}#load" in suite.counts()


def test_a_hash_in_an_id_is_not_a_region(suite):
    suite.save({f"{A}[#1]": M, B: M})
    assert not suite.judge({B: M}, run={"collected": {FILE: {f"{A}[#1]", B}}}).vanished


def test_a_test_that_lost_its_marker_is_named(suite):
    suite.save({A: M, B: M})
    run = {"collected": {FILE: {A, B}}, "passed": {A, B}}
    assert B in said(suite.judge({A: M}, run=run))
    assert suite.judge({A: M}, run=run, strict=True).failed


def test_measuring_nothing_fails_if_the_tests_that_ran_have_baselines(suite):
    suite.save({A: M})
    [problem] = suite.judge({}, run={"passed": {A, B}}).problems
    assert "--perf-all" in problem
    assert not suite.judge({}, run={"passed": {B}}).failed


def test_the_tally_of_a_save_says_what_was_accepted_and_pruned(suite):
    suite.save({A: M, B: M})
    assert suite.judge({A: 2 * M}).tally == "1 regressed, 1 vanished"
    over = suite.save({A: 2 * M}, marker={"limits": {"instructions": M}})
    assert over.tally == "1 regressed, 1 vanished"
    assert suite.save({A: 2 * M}, prune=True).tally == "1 regressed and accepted, 1 pruned"


def test_against_a_revision_stored_baselines_play_no_part(suite):
    suite.save({A: M}, environment=ELSEWHERE)
    report = suite.judge({B: M}, against="main")
    assert not report.failed and "main has none of these tests" in said(report)
