import pytest
from wordcount import keywords, words

TEXT = "The heron stood in the shallows, and the shallows paid no heed to the heron. " * 500


@pytest.mark.counters
def test_words():
    """The marker counts the whole body."""
    assert len(words(TEXT)) == 7500


def test_keywords(perf):
    """The fixture warms a call up, counts it once, and returns its result."""
    assert perf(keywords, TEXT, 2) == [("heron", 1000), ("shallows", 1000)]


def test_stages(perf):
    """Each named region has its own baseline, and the test can read its counts."""
    with perf.measure("split") as split:
        found = words(TEXT)
    with perf.measure("sort"):
        found.sort()
    assert found[0] == "and"
    assert split["instructions"] < 50_000_000
