"""Markdown and GitHub's forms of it, read back by a CommonMark parser."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from pytest_perfidious.gate.wording import printable
from pytest_perfidious.reports import github, markdown
from tests.gate.suite import AWKWARD, ELSEWHERE, FILE, A, B, measurement

M = 1_000_000
IDS = [f"{A}[{text}]" for text in AWKWARD]
OUR_TAGS = "h3 p code pre table thead tbody tr th td strong details summary"


class Rendered(HTMLParser):
    """Each piece of text, with the tag that it is in."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.pieces = [], []
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.pieces.append((self.tags[-1], data))


def test_users_text_stays_text(suite):
    suite.save(dict.fromkeys(IDS, M))
    report = suite.judge({test: measurement(2 * M, missing=f"\n```\n{test}") for test in IDS})
    page = Rendered(markdown.render([replace(report, against="`<b>")]))
    assert set(page.tags) <= set(OUR_TAGS.split())
    assert page.tags.count("td") == 5 * len(IDS)
    for test in IDS:
        assert page.pieces.count(("code", printable(test))) == 2
    assert all(tag == "code" for tag, text in page.pieces if "@i" in text)


def test_failures_lead_and_the_rest_is_folded(suite):
    suite.save({A: M, B: M})
    passed = suite.judge({A: M}, environment=ELSEWHERE, against="main")
    text = markdown.render([passed, suite.judge({A: M, B: 1_050_000})])
    shown = text.partition("<details>")[0]
    assert shown.startswith("### ❌ Performance: 1 regressed, 1 ok")
    assert f"| `{B}` | 1,000,000 | 1,050,000 | +5.00% | **regressed** |" in shown
    assert A not in shown and A in text
    assert "### ✅" in text


def test_it_fits_a_comment_however_much_fails(suite):
    ids = [f"{A}[{n}{'x' * 5000}]" for n in range(100)]
    suite.save(dict.fromkeys(ids, M))
    text = markdown.render([suite.judge(dict.fromkeys(ids, 2 * M))] * 2)
    assert len(text) < 65_536 and "Cut short" in text
    assert text.count("<details>") == text.count("</details>") > 0


@pytest.fixture
def step_summary(suite, monkeypatch):
    path = suite.root / "summary.md"
    path.write_text("An earlier command's summary")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(suite.root.parent))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(path))
    return path


def test_actions_get_a_summary_and_annotations(suite, step_summary):
    ids = [*IDS[:4], *(f"{B}[{n}]" for n in range(20))]
    suite.save(dict.fromkeys(ids, M))
    report = suite.judge(dict.fromkeys(ids, 2 * M), marker={"line": 7})
    lines = github.publish(report, suite.root)
    assert len(lines) == 10
    for line, result in zip(lines, report.results, strict=False):
        properties, message = re.fullmatch(r"::error (.*?)::(.*)", line).groups()
        assert {k: unquote(v) for k, v in (p.split("=", 1) for p in properties.split(","))} == {
            "file": f"{suite.root.name}/{FILE}",
            "line": "7",
            "title": result.key,
        }
        assert unquote(message) == result.failure
    assert step_summary.read_text("utf-8").startswith("An earlier command's summary\n### ❌")


def test_a_summary_that_cannot_be_written_is_only_a_warning(suite, step_summary, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(suite.root / "no" / "folder"))
    [line] = github.publish(suite.judge({A: M}), suite.root)
    assert line.startswith("::warning ")


def test_elsewhere_nothing_happens(suite, step_summary, monkeypatch):
    monkeypatch.delenv("GITHUB_ACTIONS")
    assert github.publish(suite.judge({A: M}, strict=True), suite.root) == []
    assert step_summary.read_text() == "An earlier command's summary"
