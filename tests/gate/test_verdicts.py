import json
import random
import shlex
from dataclasses import replace

import pytest

from pytest_perfidious.counters.source import Event
from pytest_perfidious.gate.entries import Entry
from pytest_perfidious.gate.results import Result
from pytest_perfidious.gate.tolerances import parse_tolerances
from pytest_perfidious.gate.verdicts import Rules, Subject, entry_from, judge
from pytest_perfidious.measuring.results import Measurement
from tests.gate.suite import (
    CLOCK,
    CYCLES,
    FILE,
    HUNG,
    INSTRUCTIONS,
    A,
    measurement,
    profile,
)

M = 1_000_000
TEST = Subject(A, FILE, [INSTRUCTIONS])
PLAIN, STRICT, SAVING = Rules(), Rules(strict=True), Rules(saving=True)


def saved(count=M, spread=0, **by_hand):
    fields = {"counts": {"instructions": count}, "spread": {"instructions": spread}}
    return Entry.from_json(fields | by_hand)


def verdict(counts, entry, rules=PLAIN, subject=TEST):
    result = judge(subject, measurement(counts), entry, rules)
    return result.status, result.fails


def sampled(draw, entry, rules):
    """Measure for as long as the gate asks."""
    samples = ()
    while True:
        samples += (draw(),)
        result = judge(TEST, measurement(samples), entry, rules)
        if not result.wants_sample:
            return result


@pytest.mark.parametrize(
    ("counts", "entry", "status", "fails", "fails_strictly"),
    [
        (1_010_000, saved(), "ok", False, False),
        (1_010_001, saved(), "regressed", True, True),
        (990_000, saved(), "ok", False, False),
        (989_999, saved(), "improved", False, True),
        ((1_050_000, 1_050_000, M), saved(), "ok", False, False),
        ((950_000, M, 950_000), saved(), "ok", False, False),
        (300, saved(100), "ok", False, False),
        (201, saved(0), "regressed", True, True),
        (M, None, "new", False, True),
        (HUNG, None, "not-measured", False, True),
        (HUNG, saved(), "not-measured", True, True),
        (float("nan"), saved(), "not-measured", True, True),
        (1_010_001, saved(spread=10_000), "regressed", True, True),
        (1_018_000, saved(spread=12_000), "ok", False, False),
        (1_018_001, saved(spread=12_000), "regressed", True, True),
        (1_030_001, saved(spread=30_000), "regressed", True, True),
        (1_120_000, saved(spread=40_000), "unsteady", False, True),
        (1_120_001, saved(spread=40_000), "regressed", True, True),
    ],
)
def test_statuses(counts, entry, status, fails, fails_strictly):
    assert verdict(counts, entry) == (status, fails)
    assert verdict(counts, entry, STRICT) == (status, fails_strictly)


def test_a_failure_has_the_figures_the_cause_and_the_command():
    subject = replace(TEST, node_id=f"{A}[it's $HOME]", region="load")
    before = entry_from(subject, measurement(M, details=profile(500_000)), PLAIN)
    now = measurement(1_050_000, details=profile(550_000))
    rules = Rules(save_command=("pytest", "--perf-save", "--perf-baselines=a b"))
    lines = judge(subject, now, before, rules).failure.splitlines()
    assert lines[:5] == [
        "Region 'load': instructions regressed by 5.00%",
        "  baseline  1,000,000",
        "  count     1,050,000  the least of 3 samples",
        "  change      +50,000  +5.00%",
        "  limit     1,010,000  +1.00%",
    ]
    assert any("+50,000  parse" in line for line in lines)
    assert shlex.split(lines[-1]) == [*rules.save_command, subject.node_id]


def test_a_functions_name_cannot_drive_the_terminal():
    details = {"profile": {"functions": [[-1, "é\x1b[2J\n\udcff", 1, 5, "a"]]}}
    failure = judge(TEST, measurement(2 * M, details=details), saved(), PLAIN).failure
    assert "é\\x1b[2J\\n\\udcff" in failure


def test_against_a_revision_there_is_nothing_to_save():
    before = entry_from(TEST, measurement(M), PLAIN)
    failure = judge(TEST, measurement(2 * M), before, Rules(against="main")).failure
    assert "1,000,000  in main" in failure
    assert "--perf-save" not in failure
    assert entry_from(TEST, HUNG, PLAIN) is None


def test_the_entry_outranks_the_marker_which_outranks_the_option():
    rules = Rules(parse_tolerances("instructions=2%"))
    marked = replace(TEST, tolerances=parse_tolerances("3%"))
    cases = [(TEST, saved()), (marked, saved()), (marked, saved(tolerance="0.5%"))]
    allowed = [judge(s, measurement(M), entry, rules).figures[0].allowed for s, entry in cases]
    assert allowed == [20_000, 30_000, 5_000]


def test_in_place_the_default_is_wide_and_one_sample_is_all():
    subject = replace(TEST, in_place=True)
    assert verdict((1_200_000,), saved(), subject=subject) == ("ok", False)
    result = judge(subject, measurement((1_200_001,)), saved(), PLAIN)
    assert result.fails and not result.wants_sample
    assert verdict((1_020_000,), saved(), Rules(parse_tolerances("1%")), subject)[1]


@pytest.mark.parametrize("rules", [PLAIN, SAVING])
@pytest.mark.parametrize("entry", [None, saved()])
def test_a_limit_holds_whatever_the_baseline(entry, rules):
    limited = replace(TEST, limits={"instructions": M})
    assert not verdict(M, entry, rules, limited)[1]
    over = judge(limited, measurement(M + 1), entry, rules)
    assert (over.status, over.update) == ("regressed", {})
    assert "over its limit" in over.failure and "--perf-save" not in over.failure
    assert "it hung" in judge(limited, HUNG, entry, rules).failure


def test_a_limit_on_an_event_that_was_not_asked_for_fails():
    assert verdict(M, None, subject=replace(TEST, limits={"cycles": 5})) == ("not-measured", True)


def test_an_event_that_the_entry_lacks_fails_until_it_is_saved():
    subject = replace(TEST, events=[INSTRUCTIONS, CYCLES])
    both = measurement({"instructions": M + 5, "cycles": 7})
    failure = judge(subject, both, saved(), PLAIN).failure
    assert "cycles (modelled)" in failure and "--perf-save" in failure
    result = judge(subject, both, saved(), SAVING)
    assert (result.fails, result.update) == (False, {"cycles": (7, 0)})


def test_a_failed_source_spoils_only_its_own_events():
    subject = replace(TEST, events=[INSTRUCTIONS, CYCLES])
    partly = Measurement({"instructions": (M,)}, {"cycles": "it raised"}, missing="a child ran")
    result = judge(subject, partly, None, SAVING)
    assert result.reason == "a child ran; cycles: it raised"
    assert (result.status, result.update) == ("not-measured", {"instructions": (M, 0)})


def test_a_noisy_event_is_its_least_sample():
    subject = replace(TEST, events=[CLOCK])
    clock = measurement({"task-clock": (900, 100, 104, 700, 102)})
    assert judge(subject, clock, None, SAVING).update == {"task-clock": (100, 4)}


def test_fractional_and_negative_counts():
    subject = replace(TEST, events=[Event("joules", "custom")])
    entry = Entry({"joules": -0.5})
    assert verdict({"joules": -0.496}, entry, subject=subject) == ("ok", False)
    assert "-0.49 " in judge(subject, measurement({"joules": -0.49}), entry, PLAIN).failure


@pytest.mark.parametrize(
    ("series", "entry", "rules", "taken"),
    [
        ([M], saved(), PLAIN, 1),
        ([2 * M, M], saved(), PLAIN, 2),
        ([2 * M] * 9, saved(), PLAIN, 3),
        ([1_020_000] * 9, saved(), PLAIN, 6),
        ([2 * M, 3 * M] * 9, saved(), PLAIN, 6),
        ([M + 2000] * 9, saved(), PLAIN, 1),
        ([M + 5000] * 9, saved(), PLAIN, 3),
        ([M + 5000] * 3 + [M], saved(spread=5000), PLAIN, 4),
        ([M // 2] * 9, saved(), PLAIN, 1),
        ([M // 2] * 9, saved(), STRICT, 3),
        ([M] * 9, None, SAVING, 3),
        ([M, 2 * M] * 9, None, SAVING, 6),
        ([M] * 9, saved(spread=M), SAVING, 6),
    ],
)
def test_samples_are_asked_for_only_while_they_matter(series, entry, rules, taken):
    assert len(sampled(iter(series).__next__, entry, rules).figures[0].samples) == taken


@pytest.mark.parametrize(
    ("samples", "entry", "update"),
    [
        ((1_009_000,) * 3, saved(), None),
        ((1_020_000,) * 3, saved(), (1_020_000, 0)),
        ((1_050_000, M, M + 9), None, (M, 9)),
        ((1_050_000, M, 1_020_000), None, (M, 50_000)),
        ((M, M, 1_006_000, M, M + 9, 1_031_000), None, (M, 6_000)),
        ((M, 1_020_000, 1_006_000, M, M + 9, 1_031_000), None, (M, 31_000)),
        ((50 * M, M, 1_020_000), None, (M, 20_000)),
        ((1_005_000, 1_050_000, 1_080_000), saved(), (M, 75_000)),
        ((M, 1_030_000, 1_060_000), saved(spread=50_000), None),
        ((M,) * 6, saved(spread=50_000), (M, 0)),
        ((1_020_000,) * 6, saved(spread=50_000), (1_020_000, 0)),
    ],
)
def test_what_a_save_writes(samples, entry, update):
    result = judge(TEST, measurement(samples), entry, SAVING)
    assert (result.update.get("instructions"), result.fails) == (update, False)


@pytest.mark.parametrize(
    ("noise", "most_alarms", "fewest_caught"),
    [
        pytest.param(lambda r: r.uniform(0, 0.003), 0, 500, id="steady"),
        pytest.param(lambda r: 0.04 * (r.random() < 0.02), 0, 495, id="rare-collisions"),
        pytest.param(lambda r: r.uniform(0, 0.04) * (r.random() < 0.15), 0, 475, id="collisions"),
        pytest.param(lambda r: r.uniform(0, 0.3), 5, 0, id="wild"),
    ],
)
def test_false_alarms_and_catches_of_two_percent_in_500(noise, most_alarms, fewest_caught):
    chance = random.Random(0)

    def run(cost, entry, rules):
        return sampled(lambda: round(cost * (1 + noise(chance))), entry, rules)

    entries = [saved(*run(M, None, SAVING).update["instructions"]) for _ in range(500)]
    assert sum(run(M, entry, PLAIN).fails for entry in entries) <= most_alarms
    assert sum(run(1.02 * M, entry, PLAIN).fails for entry in entries) >= fewest_caught


@pytest.mark.parametrize("rules", [PLAIN, SAVING])
def test_a_result_survives_json(rules):
    subject = Subject(
        "::test[a#b]",
        "../elsewhere.py",
        [INSTRUCTIONS, CYCLES],
        "c#d",
        parse_tolerances("1%+3"),
        {"instructions": 9 * M},
        in_place=True,
        line=12,
    )
    before = entry_from(subject, measurement((M, M + 9_000, M + 15_000), details=profile(5)), rules)
    counts = {"instructions": (2 * M, 3 * M), "cycles": 1.5}
    now = measurement(counts, missing="a child", advice=("warm",), details=profile(9))
    result = replace(judge(subject, now, before, rules), worker="gw1")
    assert Result.from_json(json.loads(json.dumps(result.to_json()))) == result
