"""The page, used in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from urllib.parse import unquote

import pytest

from pytest_perfidious.gate.environment import Environment
from pytest_perfidious.gate.wording import printable
from pytest_perfidious.reports import html, write
from tests.gate.suite import AWKWARD, HUNG, A, B, C, Suite, measurement

M = 1_000_000
MARKUP = AWKWARD[0] + AWKWARD[1]
MILLISECOND = 10**6
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900 --dump-dom"
)
HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((node) => node.textContent);
const names = () => texts(".report:first-of-type .row .name");
const press = (selector) => (all(selector)[0].click(), names());
const type = (text) => (all("input")[0].value = text, all("input")[0].oninput(), names());
"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


def browse(folder, reports, script):
    """Load the page, and give back what `script` returns there."""
    probe = (
        f"<script>{HELPERS} document.documentElement.dataset.seen = "
        f"encodeURIComponent(JSON.stringify((() => {{{script}}})()))</script>"
    )
    write(folder / "page.html", html.render(reports) + probe)
    command = [CHROMIUM, *FLAGS.split(), f"--user-data-dir={folder / 'profile'}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    done = subprocess.run(
        [*command, "--enable-logging=stderr", (folder / "page.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=120,
    )
    seen = re.search(r'data-seen="([^"]*)"', done.stdout)
    assert seen and ":CONSOLE" not in done.stderr, done.stderr
    return json.loads(unquote(seen[1]))


def details(extra):
    functions = [
        [-1, "test", 1, 0, ""],
        [0, MARKUP, 7, 250_000 + extra, ""],
        [0, "z", 1, 500_000, ""],
    ]
    writes = {"calls": 1 + extra, "bytes": 9, "histogram": [30, 0, 15] + [0] * 11}
    nothing = {"read": {"calls": 0, "bytes": 0}, "other": {"calls": 0}, "errors": {"calls": 0}}
    busy_asleep_busy = [[n * MILLISECOND, 0 if 10 < n <= 20 else M] for n in range(1, 31)]
    series = {"units": "", "absolute": False, "interpolation": "step", "samples": busy_asleep_busy}
    return {
        "profile": {"functions": functions},
        "io": {MARKUP: {"write": writes, **nothing}},
        "timeline": {
            "start": 5,
            "end": 5 + 30 * MILLISECOND,
            "period": MILLISECOND,
            "series": {"instructions": series},
            "entities": [{"label": MARKUP, "start": 0, "end": MILLISECOND}],
            "failures": {},
        },
    }


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    suite = Suite(tmp_path_factory.mktemp("page"))
    worst, both = f"{A}[{MARKUP}]", {"instructions": 5 * M, "cycles": M}
    suite.save({worst: measurement(M, details=details(0)), B: both, C: 2 * M})
    tests = {worst: measurement(1_250_000, details=details(250_000)), B: both, C: M, A: HUNG}
    report = replace(suite.judge(tests), notices=(MARKUP,))
    other = suite.judge(
        {f"{A}[{text}]": M for text in AWKWARD},
        environment=Environment({"engine": MARKUP}),
        against=MARKUP,
    )
    script = """
    const width = (node) => node.getBoundingClientRect().width;
    const boxes = () => Object.fromEntries(all(".flame button").map((box) => [
      box.textContent,
      [Math.round(100 * width(box) / width(box.parentNode)),
       parseFloat(box.style.getPropertyValue("--strength"))],
    ]));
    const seen = {
      order: names(),
      other: texts("#environment-2 .row .name"),
      messages: texts(".message"),
      flame: boxes(),
      zoomed: (all(".flame button").at(-1).click(), boxes()),
      files: texts(".opened td.name"),
      cells: texts(".opened td.figure"),
      histogram: all(".histograms .bar").map((bar) => bar.getBBox().height),
      busy: [150, 500, 850].map((x) => all(".area")[0].isPointInFill(new DOMPoint(x, 50))),
      entities: texts(".timeline svg svg text"),
      gauges: all("#environment-1 .gauge svg").map((svg) => {
        const [band, bar] = [...svg.querySelectorAll("rect")].map((rect) => rect.getBBox());
        return [bar.x < band.x, bar.x + bar.width > band.x + band.width];
      }),
      byCount: [press("[data-sort=value]"), press("[data-sort=value]")],
      filtered: type("TEST_B"),
      improved: (type(""), press("[data-status=improved]")),
      injected: all("img").length + all("script:not([type])").length - 2,
      title: document.title,
      fetched: performance.getEntriesByType("resource").length,
    };
    press("[data-status=improved]");
    all("select")[0].value = texts("option").indexOf("cycles (modelled)") - 1;
    all("select")[0].onchange();
    return { ...seen, cycles: names() };
    """
    return browse(suite.root, [other, report], script)


def test_the_table_starts_worst_first_and_sorts_and_filters(seen):
    worst = f"{A}[{MARKUP}]"
    assert seen["order"] == [worst, A, C, B]
    assert seen["byCount"] == [[B, worst, C, A], [A, C, worst, B]]
    assert (seen["filtered"], seen["improved"], seen["cycles"]) == ([B], [C], [B])


def test_a_bar_leaves_the_band_only_beyond_the_tolerance(seen):
    assert seen["gauges"] == [[False, True], [True, False], [False, False]]


def test_markup_stays_text_and_nothing_is_fetched(seen):
    assert (seen["injected"], seen["fetched"]) == (0, 0)
    assert seen["title"] == "Performance report: failed"
    assert sorted(seen["other"]) == sorted(printable(f"{A}[{text}]") for text in AWKWARD)
    assert seen["files"] == seen["entities"] == [MARKUP]
    assert MARKUP in seen["messages"]


def test_the_flame_graph_is_deepest_in_colour_where_the_change_is(seen):
    assert seen["flame"] == {"test": [100, 20], MARKUP: [50, 70], "z": [50, 0]}
    assert seen["zoomed"] == {"test": [100, 20], "z": [100, 0]}


def test_io_has_before_and_after_and_a_histogram(seen):
    assert "1 → 250,001" in seen["cells"]
    assert seen["histogram"] == [44, 0, 22] + [0] * 11


def test_the_timeline_shows_busy_asleep_busy(seen):
    assert seen["busy"] == [True, False, True]


def test_of_5000_tests_only_a_page_is_drawn_and_all_are_searched(suite):
    report = suite.judge({f"{A}[{n}]": n for n in range(5000)})
    script = 'return [names().length, press(".more").length, type("[4999]")]'
    assert browse(suite.root, [report], script) == [200, 400, [f"{A}[4999]"]]
