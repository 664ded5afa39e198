import pytest

from pytest_perfidious.errors import EventNotFoundError, SettingError
from pytest_perfidious.gate.tolerances import parse_limits, parse_tolerances


def canonical(name):
    if name.lower() not in ("instructions", "cycles", "cpu/event=1,umask=2/"):
        raise EventNotFoundError(f"unknown event {name!r}")
    return name.lower()


@pytest.mark.parametrize(
    ("spec", "instructions", "cycles"),
    [
        ("0.5%", 5_000, 5_000),
        (" 150 % ", 1_500_000, 1_500_000),
        (".5%", 5_000, 5_000),
        ("2_000", 2_000, 2_000),
        (2e3, 2_000, 2_000),
        (0, 0, 0),
        ("0%", 0, 0),
        ("0.001%", 300, 300),
        ("0.001%+5", 15, 15),
        ("0%+0.5", 0.5, 0.5),
        ("Instructions=0.5%, cycles = 3%,", 5_000, 30_000),
        ("2%,cycles=7", 20_000, 7),
        ({"instructions": "1%+1", "cycles": 9}, 10_001, 9),
    ],
)
def test_allowance_on_a_million_with_a_floor_of_300(spec, instructions, cycles):
    tolerances = parse_tolerances(spec, canonical)
    assert tolerances.get("instructions").allowance(1_000_000, 300) == instructions
    assert tolerances.get("cycles").allowance(1_000_000, 300) == cycles
    assert parse_tolerances(str(tolerances)) == tolerances


def test_a_raw_event_keeps_its_commas_and_equals_signs():
    tolerances = parse_tolerances("cpu/event=1,umask=2/=5%", canonical)
    assert tolerances.get("cpu/event=1,umask=2/").percent == 5
    assert tolerances.get("cycles") is None


@pytest.mark.parametrize(
    "spec",
    ["abc", "-1%", "1%%", "nan%", "1e999%", "=1%", "cycles=", ",", True, [1], -5, {3: "1%"}],
)
def test_nonsense_is_refused(spec):
    with pytest.raises(SettingError, match="bad tolerance"):
        parse_tolerances(spec, canonical)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (0.05, "share or a count"),
        ("0,5%", "two amounts"),
        ("1,000", "two amounts"),
        ("cycles=1%,Cycles=2%", "two amounts"),
        ("cyclse=1%", "unknown event 'cyclse'"),
    ],
)
def test_what_could_be_misread_is_refused(spec, complaint):
    with pytest.raises(SettingError, match=complaint):
        parse_tolerances(spec, canonical)


def test_limits_take_canonical_names():
    assert parse_limits({"Cycles": 5}, canonical) == {"cycles": 5}


@pytest.mark.parametrize(
    "spec", [5, {"cycles": "5"}, {"cycles": -1}, {"cyclse": 5}, {"cycles": 1, "CYCLES": 2}]
)
def test_bad_limits_are_refused(spec):
    with pytest.raises(SettingError, match="bad limit"):
        parse_limits(spec, canonical)
