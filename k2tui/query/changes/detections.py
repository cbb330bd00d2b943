"""What a detector finds in one stream, before detections are merged and worded."""

import re
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from k2tui.query.changes.facets import Facet, FacetValue

_HARMFUL_WORD = re.compile(
    r"error|(?<![a-z])err(?![a-z])|fail|exception|traceback|fatal|panic|crit(?:ical|\b)|timed?[ _-]?out"
    r"|refus|denied|declin|reject|unavail|unable|cannot|could ?not|invalid|abort|crash|exceeded|throttl"
    r"|unreach|unhealthy|overload|deadlock|corrupt|bad[ _-]?gateway|out[ _-]of[ _-]memory|no space"
    r"|\A(?:5[0-3]\d|429|5xx)\Z",
    re.IGNORECASE,
)


class ChangeKind(StrEnum):
    """From the most harmful to the least."""

    DEAD_LETTERS = "dead_letters"
    SILENCE = "silence"
    ERRORS = "errors"
    RENAMED = "renamed"
    TYPE = "type"
    FIELD_GONE = "field_gone"
    NULLS = "nulls"
    REPEATS = "repeats"
    STOPPED = "stopped"
    SURGE = "surge"
    SHIFT = "shift"
    CREEP = "creep"
    DROP = "drop"
    NEW = "new"
    FIELD_NEW = "field_new"
    ROSE = "rose"
    FELL = "fell"

    @property
    def rank(self) -> int:
        return list(ChangeKind).index(self)


class Place(Struct, frozen=True):
    """A value that the records of a change have in common."""

    facet: Facet
    value: FacetValue
    is_all: bool = True  # if not, it has most of the change
    is_new: bool = False


class Detection(Struct, frozen=True):
    kind: ChangeKind
    at_ms: int
    until_ms: int | None
    before: float  # a share, a rate in records an hour, or a number's own value
    after: float
    score: float
    chart: Sequence[float]  # the same measure in each part of the window; NaN where there is none
    facet: Facet | None = None
    value: FacetValue | None = None
    places: tuple[Place, ...] = ()
    message: Place | None = None  # the pattern that most of its records have
    successor: Facet | None = None  # a renamed field's new name
    statistic: str = ""  # of a number, such as `median`
    needs_place: bool = False  # it is too small for the whole stream, and stands only if it has a place

    @property
    def is_a_lack(self) -> bool:
        """Whether its records are those that lack a field which nearly all had."""
        return self.kind in (ChangeKind.FIELD_GONE, ChangeKind.RENAMED) and self.before > 0.9

    @property
    def has_ceased(self) -> bool:
        """Whether its records are those from before the change, as there are none since."""
        kinds = (ChangeKind.STOPPED, ChangeKind.FIELD_GONE, ChangeKind.RENAMED)
        return self.kind in kinds and not self.is_a_lack

    def overlaps(self, other: "Detection") -> bool:
        pairs = ((self, other), (other, self))
        return all(first.until_ms is None or second.at_ms <= first.until_ms for first, second in pairs)


def is_harmful(value: FacetValue) -> bool:
    return _HARMFUL_WORD.search(str(value)) is not None


def is_blank(value: FacetValue) -> bool:
    """Whether it is how a header or a line of text, which have no types, say null."""
    return str(value).lower() in ("", "-", "null", "nil", "<nil>", "undefined", "nan") or value == "None"
