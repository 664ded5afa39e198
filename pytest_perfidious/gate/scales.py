"""Telling a change from noise: a test's spread, the limit that follows, and what to save."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from pytest_perfidious.counters.source import Count, Event
from pytest_perfidious.gate.results import IMPROVED, NEW, OK, REGRESSED, UNSTEADY, Figure
from pytest_perfidious.gate.tolerances import Tolerance

#: A verdict against a test stands on this many samples, and so does a saved count.
SAMPLES = 3
#: A save takes this many when the first ones disagree, to tell a rare layout from an unsteady test.
SAMPLES_IN_DOUBT = 6
#: A spread widens the limit to this many tolerances at most; past that, the test is unsteady.
WIDEST = 3
#: Samples agree when they are within this share of the tolerance.
AGREEMENT = 0.1
#: A difference of more than this share of the tolerance is worth another sample.
NOTICEABLE = 0.25
#: Unlucky layouts can raise a count by this many tolerances, so such a rise is still in doubt.
LAYOUT_REACH = 5


@dataclass(slots=True)
class Scale:
    """Weighs the samples of one event of one test."""

    event: Event
    baseline: Count | None
    saved_spread: Count
    #: The tolerance of the test's entry or marker; that or else the run's; and the default share.
    own: Tolerance | None
    stated: Tolerance | None
    share: float
    limit: Count | None
    saving: bool

    def tolerance(self, count: Count) -> float:
        if self.stated:
            return self.stated.allowance(count, self.event.floor)
        return max(abs(count) * self.share, self.event.floor)

    def spread(self, samples: Sequence[Count]) -> Count:
        # The first pass may have filled a cache on disk, which says nothing of later ones.
        rest = max(samples[1:], default=samples[0])
        cold = samples[0] - rest > WIDEST * self.tolerance(rest)
        ordered = sorted(samples[1:] if cold and not self.event.noisy else samples)
        least = ordered[0]
        if least == ordered[-1]:
            return 0
        if self.event.noisy:
            # Only the least is gated, so the slow half says nothing of how that moves.
            return ordered[len(ordered) // 2] - least
        # A lone high sample is an unlucky layout, which measuring again already forgives.
        if len(ordered) >= SAMPLES and ordered[-2] - least <= AGREEMENT * self.tolerance(least):
            return ordered[-2] - least
        # So are two of six. To widen the limit for them would hide a real rise in the other four.
        if len(ordered) >= SAMPLES_IN_DOUBT and ordered[-3] - least <= self.tolerance(least) / 2:
            return max(gap for high in ordered if (gap := high - least) <= self.tolerance(least))
        return ordered[-1] - least

    def weigh(self, samples: tuple[Count, ...]) -> Figure:
        value, baseline = min(samples), self.baseline
        tolerance = self.tolerance(value if baseline is None else baseline)
        spread = self._spread_in_force(samples, tolerance)
        allowed = _widen(tolerance, spread)
        status = UNSTEADY if spread > WIDEST * tolerance else NEW if baseline is None else OK
        if baseline is not None:
            if value - baseline > allowed:
                status = REGRESSED
            elif baseline - value > allowed:
                # An improvement too needs every sample, or one lucky layout would lower the bar.
                highest = value if self.event.noisy else max(samples)
                if baseline - highest > allowed:
                    status = IMPROVED
                else:
                    value = min(sample for sample in samples if baseline - sample <= allowed)
        if self.limit is not None and min(samples) > self.limit:
            status = REGRESSED
        widened = allowed > tolerance
        return Figure(
            self.event,
            status,
            value,
            samples,
            baseline,
            allowed,
            spread,
            widened,
            self.limit,
            self.own,
        )

    def as_saved(self) -> Figure:
        """The baseline itself, compared with nothing."""
        assert self.baseline is not None
        count, spread = self.baseline, self.saved_spread
        tolerance = self.tolerance(count)
        status = UNSTEADY if spread > WIDEST * tolerance else OK
        return Figure(self.event, status, count, (count,), None, _widen(tolerance, spread), spread)

    def wants_sample(self, figure: Figure, strict: bool) -> bool:
        samples, tolerance = figure.samples, self.tolerance(figure.value)
        noticeable = tolerance if self.event.noisy else NOTICEABLE * tolerance
        scattered = max(max(samples) - min(samples), self.saved_spread) > noticeable
        at_stake = figure.status == REGRESSED or (figure.status == IMPROVED and strict)
        # It passes whatever comes next, but a rise that is only layout should not be reported.
        rise = figure.value - (self.baseline or 0)
        risen = figure.status == OK and rise > noticeable
        narrow = figure.status == REGRESSED and rise <= LAYOUT_REACH * tolerance
        wanted = SAMPLES_IN_DOUBT if scattered or narrow else SAMPLES
        return (self.saving or at_stake or risen) and len(samples) < wanted

    def to_save(self, figure: Figure) -> tuple[Count, Count] | None:
        """A count within its tolerance stays, so that small regressions cannot creep in."""
        samples, baseline = figure.samples, self.baseline
        if baseline is None or figure.status in (REGRESSED, IMPROVED):
            return min(samples), self.spread(samples) if len(samples) > 1 else self.saved_spread
        spread = self._spread_in_force(samples, self.tolerance(baseline))
        return None if spread == self.saved_spread else (baseline, spread)

    def _spread_in_force(self, samples: Sequence[Count], tolerance: float) -> Count:
        """The saved spread, unless a save finds the test plainly steadier or less steady."""
        if self.baseline is None:
            return self.spread(samples)
        if self.saving and len(samples) >= SAMPLES:
            now, saved = self.spread(samples), self.saved_spread
            settled = len(samples) >= SAMPLES_IN_DOUBT and now <= AGREEMENT * tolerance
            if (settled and saved > tolerance) or now > _widen(tolerance, saved):
                return now
        return self.saved_spread


def _widen(tolerance: float, spread: Count) -> Count:
    if spread <= tolerance:
        return tolerance
    if spread <= WIDEST * tolerance:
        return min(1.5 * spread, WIDEST * tolerance)
    return WIDEST * spread
