"""The one way in which a benchmark reports a figure."""

from typing import NamedTuple

HEADING = f"{'':<56}{'measured':>19}{'target':>11}{'limit':>11}{'CPU s':>7}"


class Row(NamedTuple):
    """A figure that misses its target is marked. Only one that is past its limit fails the run.

    Put a limit well outside the noise: about twice today's time, or clearly past today's ratio.
    """

    what: str  # the same at every scale
    figure: float
    unit: str
    target: float | None
    limit: float
    at_least: bool = False  # whether more is better
    cpu_seconds: float | None = None  # given where the work should grow no faster than the records
    note: str = ""

    @property
    def misses_target(self):
        return self.target is not None and self._is_past(self.target)

    @property
    def is_past_limit(self):
        return self._is_past(self.limit)

    def line(self, *, is_judged=True):
        decimals = 0 if self.figure >= 20 else 2
        figure = f"{self.figure:,.{decimals}f} {self.unit}"
        cpu = "" if self.cpu_seconds is None else f"{self.cpu_seconds:.1f}"
        target = limit = verdict = ""
        if is_judged:
            target, limit = self._bound(self.target), self._bound(self.limit)
            if self.is_past_limit:
                verdict = "FAILED"
            elif self.misses_target:
                verdict = "missed"
        return f"{self.what:<56}{figure:>19}{target:>11}{limit:>11}{cpu:>7}  {verdict:<8}{self.note}".rstrip()

    def _is_past(self, bound):
        if self.at_least:
            return self.figure < bound
        return self.figure > bound

    def _bound(self, bound):
        if bound is None:
            return ""
        return f"{'≥' if self.at_least else '≤'} {bound:,g}"
