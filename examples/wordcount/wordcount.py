"""A small library, to have something to gate."""

import re
from collections import Counter

WORD = re.compile(r"[a-z']+")
COMMON = frozenset({"a", "and", "in", "of", "the", "to"})


def words(text: str) -> list[str]:
    return WORD.findall(text.lower())


def is_keyword(word: str) -> bool:
    return word not in COMMON


def keywords(text: str, count: int) -> list[tuple[str, int]]:
    return Counter(word for word in words(text) if is_keyword(word)).most_common(count)
