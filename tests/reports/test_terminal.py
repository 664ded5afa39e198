from pytest_perfidious.reports import terminal
from tests.gate.suite import AWKWARD, HUNG, A, B, C, measurement

M = 1_000_000


def test_the_worst_come_first_and_only_they_are_coloured(suite):
    suite.save({A: M, B: M, C: M})
    report = suite.judge({A: M + 100, B: 1_020_000, C: 1_500_000})
    assert terminal.summary(report) == [
        "instructions               baseline      count    change  status",
        "-----------------------  ----------  ---------  --------  ---------",
        "tests/test_a.py::test_c   1,000,000  1,500,000   +50.00%  regressed",
        "tests/test_a.py::test_b   1,000,000  1,020,000    +2.00%  regressed",
        "tests/test_a.py::test_a   1,000,000  1,000,100    +0.01%  ok",
        "",
        "2 regressed, 1 ok (emulated, CPython 3.12.1, x86_64)",
    ]
    coloured = terminal.summary(report, colour=True)
    assert [line.startswith("\x1b[31m") for line in coloured[2:5]] == [True, True, False]


def test_a_thousand_tests_stay_short_and_within_80_columns(suite):
    ids = [f"{A}_with_a_name_that_goes_on_{'and_on_' * 9}[{n}]" for n in range(1000)]
    counts = {"instructions": 10**11, "cycles": 2 * 10**11}
    suite.save(dict.fromkeys(ids, counts))
    tests = {test: measurement(counts, advice=(f"warm {test[-4:]} " * 20,)) for test in ids}
    report = suite.judge(tests | {ids[777]: counts | {"cycles": 10**12}})
    lines = terminal.summary(report)
    assert len(lines) < 70 and max(map(len, lines[:30])) <= 80
    assert lines[0].startswith("cycles (modelled)") and "[777]" in lines[2]
    assert any("IPC (modelled)" in line for line in lines)
    assert sum(line.endswith(" ok") for line in terminal.summary(report, everything=True)) == 1999


def test_long_ids_lose_only_what_does_not_tell_them_apart(suite):
    def names(*files):
        report = suite.judge({f"{'long/' * 20}{file}::test_{'x' * 50}": M for file in files})
        return [line.split()[0] for line in terminal.summary(report)[2 : 2 + len(files)]]

    assert names("test_one.py") == [f"test_{'x' * 50}"]
    assert [name[:11] for name in names("test_one.py", "test_two.py")] == [
        "test_one.py",
        "test_two.py",
    ]


def test_reasons_and_advice_are_said_once(suite):
    report = suite.judge({A: HUNG, B: HUNG, C: measurement(M, missing="a child", advice=("x",))})
    lines = terminal.summary(report)
    assert f"{A}, {B}: not measured: it hung" in lines
    assert f"{C}: a child" in lines and f"{C}: x" in lines


def test_users_text_cannot_steer_the_terminal(suite):
    ids = [f"{A}[{text}]" for text in AWKWARD]
    suite.save(dict.fromkeys(ids, M))
    report = suite.judge({test: measurement(2 * M, missing=test) for test in ids})
    lines = terminal.failures(report, everything=True) + terminal.summary(report, everything=True)
    assert all(line.isprintable() for line in lines)
