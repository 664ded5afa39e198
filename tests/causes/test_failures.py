"""What a user reads when a test fails, from real pytest runs."""

import re

SUITE = """
    import copy, zlib
    import pytest

    ORDERS = [{"id": number} for number in range(200)]
    TEXT = " ".join(str(number * 7919 % 1000) for number in range(5000)).encode()

    def store():
        return [dict(order) for order in ORDERS]

    def load():
        return bytes(100_000)

    @pytest.mark.counters
    def test_function():
        sorted(ORDERS, key=lambda order: -order["id"])
        store()

    @pytest.mark.counters
    def test_c_call(perf):
        perf(zlib.compress, TEXT, 1)

    @pytest.mark.counters("peak-bytes")
    def test_memory():
        load()

    @pytest.mark.counters("io-writes")
    def test_export(tmp_path):
        with open(tmp_path / "report.csv", "wb", buffering=20_000) as file:
            for _ in range(10_000):
                file.write(b"x")

    @pytest.mark.counters("io-writes")
    def test_reads_its_statistics(perf, tmp_path):
        with perf.measure() as counts:
            (tmp_path / "out.txt").write_text("x" * 100)
        [name] = counts.io
        assert name.startswith("<tmp>/test_reads_its")
        assert (counts.io[name].write.calls, counts.io.total.write.bytes) == (1, 100)
"""


def test_each_failure_names_its_cause(project):
    project.write("test_shop.py", SUITE)
    saved = project.run("--perf-save")
    assert saved.status == 0, saved
    assert not any(str(project.root.parent).encode() in b for b in project.baselines().values())
    project.edit("test_shop.py", "import copy", "# Every line moves.\nimport copy")
    project.edit("test_shop.py", "dict(order)", "copy.deepcopy(order)")
    project.edit("test_shop.py", "TEXT, 1)", "TEXT, 9)")
    project.edit("test_shop.py", "100_000", "900_000")
    project.edit("test_shop.py", "buffering=20_000", "buffering=0")

    run = project.run("--perf")

    assert run.status == 1, run
    assert run.statuses["test_reads_its_statistics"] == "ok", run
    first_named = re.findall(r"instructions by function:\s+\+[\d,]+  test_shop:(\w+)", run.output)
    assert first_named == ["store", "test_c_call"], run
    assert "in copy:deepcopy (calls 0 -> 600)" in run
    assert "+800,000 test_shop:load (bytes 100," in run
    assert "+9,999 <tmp>/test_export0/report.csv (calls 1 -> 10,000)" in run
    assert "pytest_perfidious." not in run
