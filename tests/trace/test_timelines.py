"""Any timeline survives writing and reading."""

import json
import random
from collections import Counter, defaultdict

import pytest

from pytest_perfidious.errors import SettingError
from pytest_perfidious.trace import Reader
from pytest_perfidious.trace import records as r
from pytest_perfidious.trace.export import check_name, write_trace
from pytest_perfidious.trace.layout import MAX_LABEL
from pytest_perfidious.trace.names import Names
from tests.trace.making import AWKWARD, read_all, report, result, timeline


def random_results(rng):
    """With ties, empty spans, overlaps and children that outlive their parents."""
    results = []
    for number in range(rng.randint(1, 5)):
        node_id = f"{rng.choice(AWKWARD)}{number}"
        worker = rng.choice([None, "gw0", "gw1"])
        for region in rng.choice([[None], ["a"], ["a", "b", "c"]]):
            start, length = 10**12 + rng.randrange(60), rng.randrange(12)
            entities = []
            for id in range(1, rng.randint(1, 8)):
                times = sorted(rng.choices(range(length + 1), k=2))
                label = f"{len(results)}/{id} {chr(rng.randrange(0x2100))}"
                entities.append((id, rng.choice([None, *range(1, id)]), label, *times))
            values = rng.choice([[0, 2**64 // 5000], [-3, 4], [0.5, 1e30]])
            samples = [[t, rng.choice(values)] for t in range(length + 1) if rng.random() < 0.5]
            series = {f"series{len(results)}": samples}
            counts = {"instructions": rng.getrandbits(rng.choice([8, 63])), "peak": 0.25}
            recorded = timeline(start, start + length, entities, **series)
            results.append(result(node_id, recorded, counts, region, worker))
    return results


def expected(results):
    origin = min(x.details["timeline"]["start"] for x in results)
    spans, parents, samples = {}, {}, Counter()
    for x in results:
        recorded = x.details["timeline"]
        start = recorded["start"] - origin
        spans[x.key] = x.worker or "pytest", start, recorded["end"] - origin
        labels = {None: x.key} | {e["id"]: e["label"] for e in recorded["entities"]}
        for e in recorded["entities"]:
            spans[e["label"]] = x.worker or "pytest", start + e["start"], start + e["end"]
            parents[e["label"]] = labels[e["parent"]]
        for name, series in recorded["series"].items():
            samples.update((name, start + t, v) for t, v in [(0, 0), *series["samples"]])
    return spans, parents, samples


@pytest.mark.parametrize("seed", range(80))
def test_otf_holds_any_timeline_at_any_limit_and_buffer_size(tmp_path, seed):
    rng = random.Random(seed)
    results = random_results(rng)
    path = tmp_path / rng.choice(["t.otf", "t.otf.z"])
    write_trace(path, report(*results))
    sizes = {size: rng.choice([1, 2, 13, 500, 10**6]) for size in ("buffer_size", "zbuffer_size")}
    events = []
    with Reader(path, max_open_files=rng.randint(1, 3), **sizes) as reader:
        names = Names(list(reader.definitions()))
        assert len(reader.streams) == len({x.worker for x in results})
        cursor, limit = reader.events(), rng.choice([1, 2, 7, 1000])
        handlers = dict.fromkeys([r.Enter, r.Leave, r.CounterValue], events.append)
        while count := cursor.read(handlers, limit):
            assert count <= limit
    spans, samples, stacks = {}, Counter(), defaultdict(list)
    for event in events:
        process = names.process(event.process)
        if isinstance(event, r.Enter):
            stacks[process.id].append(event)
        elif isinstance(event, r.Leave):
            enter = stacks[process.id].pop()
            assert enter.function == event.function
            worker = names.process(process.parent or process.id).name
            spans[names.function(enter.function).name] = worker, enter.time, event.time
        elif (counter := names.counter(event.counter)).name.endswith("(sampled)"):
            samples[counter.name.split()[0], event.time, counter.decode(event.value)] += 1
    assert not any(stacks.values())
    wanted_spans, _, wanted_samples = expected(results)
    assert {label: spans[label] for label in wanted_spans} == wanted_spans
    assert samples == wanted_samples


@pytest.mark.parametrize("seed", range(20))
def test_trace_event_json_holds_any_timeline(tmp_path, seed):
    results = random_results(random.Random(seed))
    write_trace(tmp_path / "t.json", report(*results))
    items = json.loads((tmp_path / "t.json").read_bytes())["traceEvents"]
    workers = {i["pid"]: i["args"]["name"] for i in items if i["name"] == "process_name"}
    slices = {item["name"]: item for item in items if item["ph"] == "X"}
    labels = {item["args"]["id"]: name for name, item in slices.items()}
    assert len(labels) == len(slices), "ids are unique across workers"
    spans, parents, _ = expected(results)
    for label, (worker, start, end) in spans.items():
        item = slices[label]
        assert workers[item["pid"]] == worker
        assert (round(item["ts"] * 1000), round(item["dur"] * 1000)) == (start, end - start)
    assert {label: labels[slices[label]["args"]["parent"]] for label in parents} == parents
    for x in results:
        assert slices[x.key]["args"]["counts"] == {f.event.name: f.value for f in x.figures}
        assert labels[slices[x.node_id]["args"]["parent"]] == "run"


def test_viewers_show_a_growth_over_the_interval_that_it_belongs_to(tmp_path):
    recorded = timeline(0, 3000, work=[[1000, 5], [2000, 0], [3000, 7]])
    write_trace(tmp_path / "t.json", report(result("t.py::a", recorded, {})))
    items = json.loads((tmp_path / "t.json").read_bytes())["traceEvents"]
    held = {i["ts"]: i["args"]["value"] for i in items if i["name"] == "work (sampled)"}
    assert held == {0: 5, 1: 0, 2: 7, 3: 0}


def test_regions_nest_in_their_test_and_unmeasured_tests_are_there(tmp_path):
    results = [
        result("t.py::a", timeline(20, 30), {}, "inner"),
        result("t.py::a", timeline(10, 40), {}, "outer"),
        result("t.py::b", None, {}),
    ]
    write_trace(tmp_path / "t.otf", report(*results))
    records = read_all(tmp_path / "t")
    names = Names(records["definitions"])
    steps = [
        ("+" if isinstance(e, r.Enter) else "-") + names.function(e.function).name.split(":")[-1]
        for e in records["events"]
        if isinstance(e, r.Enter | r.Leave)
    ]
    assert " ".join(steps) == "+run +a +a#outer +a#inner -a#inner -a#outer -a +b -b -run"


def test_huge_labels_are_cut_but_stay_distinct(tmp_path):
    write_trace(tmp_path / "t.otf", report(*(result("x" * 10**6 + c, None, {}) for c in "ab")))
    functions = [d for d in read_all(tmp_path / "t")["definitions"] if isinstance(d, r.Function)]
    assert len({function.name for function in functions}) == 3
    assert max(len(function.name) for function in functions) < MAX_LABEL + 30


def test_an_empty_run_is_a_trace(tmp_path):
    write_trace(tmp_path / "new" / "t.otf", report())
    assert len(read_all(tmp_path / "new" / "t")["events"]) == 5


@pytest.mark.parametrize("name", ["trace", "trace.txt", "trace.z", ".otf", "folder.json"])
def test_bad_names_are_refused(tmp_path, name):
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(SettingError, match=name):
        check_name(tmp_path / name)
