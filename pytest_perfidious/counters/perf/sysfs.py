"""The PMUs that the kernel describes in sysfs, with their named events and their bit fields."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from pytest_perfidious.counters.perf.encoding import ALL_CORES, Encoding
from pytest_perfidious.errors import EventNotFoundError

DEVICES = Path("/sys/bus/event_source/devices")
_WORDS = ("config", "config1", "config2")
_EVENT_NOTES = (".scale", ".unit", ".per-pkg", ".snapshot")


@dataclass(frozen=True)
class Pmu:
    folder: Path

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def type(self) -> int:
        return int((self.folder / "type").read_text("utf-8"))

    @cached_property
    def events(self) -> dict[str, Path]:
        files = self._files("events")
        return {name: path for name, path in files.items() if not name.endswith(_EVENT_NOTES)}

    def complete_events(self) -> list[str]:
        """The names of events that leave no term for the user to fill in, and that we encode."""
        complete = []
        for name in self.events:
            with suppress(EventNotFoundError):
                self.encode(name)
                complete.append(name)
        return complete

    def encode(self, terms: str) -> Encoding:
        """Encode lower-case terms, such as `event=0x3c,edge`, or the name of an event."""
        fields = self._fields
        words = dict.fromkeys(_WORDS, 0)
        for term, text in self._expand(terms).items():
            if term not in fields:
                known = ", ".join(sorted(fields))
                raise self._refusal(terms, f"{term!r} is neither an event nor a term ({known})")
            word, _, ranges = fields[term].strip().partition(":")
            if word not in words:
                raise self._refusal(terms, f"{term} sets {word}, which is not supported")
            try:
                words[word] |= _scatter(int(text, 0), ranges)
            except ValueError:
                problem = f"{term} needs a number that fits bits {ranges}, not {text!r}"
                raise self._refusal(terms, problem) from None
        return Encoding(self.type, **words)

    @cached_property
    def _fields(self) -> dict[str, str]:
        named = {name: path.read_text("utf-8") for name, path in self._files("format").items()}
        return {word: f"{word}:0-63" for word in _WORDS} | named

    def _expand(self, terms: str) -> dict[str, str]:
        events = self.events
        spelled = [
            events[term].read_text("utf-8").strip().lower() if term in events else term
            for term in terms.split(",")
        ]
        pairs = (term.partition("=") for term in ",".join(spelled).split(","))
        return {term: value if equals else "1" for term, equals, value in pairs}

    def _files(self, subfolder: str) -> dict[str, Path]:
        return {path.name.lower(): path for path in sorted(self.folder.glob(f"{subfolder}/*"))}

    def _refusal(self, terms: str, problem: str) -> EventNotFoundError:
        return EventNotFoundError(f"bad event {f'{self.name}/{terms}/'!r}: {problem}")


def _scatter(value: int, ranges: str) -> int:
    """Spread a value over bit ranges such as `0-7,32-35`, its low bits first."""
    word = 0
    for bits in ranges.split(","):
        low, _, high = bits.partition("-")
        width = int(high or low) - int(low) + 1
        word |= (value & ((1 << width) - 1)) << int(low)
        value >>= width
    if value:
        raise ValueError
    return word


@cache
def pmus() -> dict[str, Pmu]:
    """By lower-case name."""
    return {folder.name.lower(): Pmu(folder) for folder in sorted(DEVICES.glob("*"))}


@cache
def core_pmus() -> tuple[Pmu, ...]:
    """The CPU's own PMUs: a hybrid CPU has one for each kind of core."""
    return tuple(
        pmu for pmu in pmus().values() if pmu.name == ALL_CORES or (pmu.folder / "cpus").exists()
    )
