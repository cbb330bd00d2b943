"""An account's health as it is shown: how far behind each consumer is, and what needs attention.

Only lag is up to date. Ages and traffic are approximate, and are shown as such.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, field

from k2tui.account.age import Age
from k2tui.account.catalogue import Target
from k2tui.account.cleanup import CROWDED
from k2tui.account.dead_letter_streams import is_dead_letter_stream
from k2tui.account.lag import Direction, LagView, Trend
from k2tui.account.streams import http_access
from k2tui.account.traffic import BARS, Traffic
from k2tui.model import MAX_SUBSCRIPTIONS, Subscription
from k2tui.temporary import is_temporary
from k2tui.units import format_count, format_duration, plural

_LISTED_TEMPORARIES = 3  # more than these on a stream share a row
_SIGNS = {
    Direction.UNKNOWN: "",
    Direction.CAUGHT_UP: "✓",
    Direction.KEEPING_UP: "✓",
    Direction.CATCHING_UP: "▼",
    Direction.STEADY: "=",
    Direction.STUCK: "✗",
    Direction.FALLING_BEHIND: "▲",
}
_SUBSCRIPTION_KEYS = (
    "subscription",
    "lag",
    "age_ms",
    "age_at_least_ms",
    "age_at_most_ms",
    "age_from",
    "expires_in_ms",
    "lost",
    "trend",
    "temporary",
    "may_be_leaked",
)


class Severity(NamedTuple):
    """A sort key, which is greater for what is worse."""

    is_urgent: bool = False
    seconds: float = 0  # behind
    tie_break: int = 0


# Rows that have no delay of their own rank as if they were so many seconds behind.
_NOT_A_CONSUMER = Severity(seconds=-1)
_NOTED_SECONDS = 0.4
_UNKNOWN_LAG = Severity(seconds=0.5)
_DEAD_LETTERS = Severity(seconds=600)


class SubscriptionHealth(Struct, frozen=True):
    subscription: Subscription
    trend: Trend = Trend()
    age: Age = Age()  # of its oldest unread record
    expires_in_ms: int | None = None  # until retention deletes that record
    is_urgent: bool = False  # it has lost records, or is close to losing some
    may_be_leaked: bool = False  # only a hint: a clean-up gathers the evidence

    @property
    def lag(self) -> int | None:
        return self.trend.lag

    @property
    def is_temporary(self) -> bool:
        return is_temporary(self.subscription.name)

    @property
    def severity(self) -> Severity:
        if self.lag is None:
            return _UNKNOWN_LAG
        if self.lag == 0:
            return Severity()
        if self.age.guess_ms is None:
            seconds = max(self.lag, self.age.least_ms / 1000)  # each record counts as a second
        else:
            seconds = self.age.guess_ms / 1000
        return Severity(self.is_urgent, max(seconds, 1), self.lag)

    @property
    def sign(self) -> str:
        return _SIGNS[self.trend.direction]

    @property
    def pace(self) -> str:
        """The trend in a word or two, such as `+12/s` or `4m left`."""
        trend = self.trend
        if trend.catch_up_seconds is not None:
            return f"{format_duration(trend.catch_up_seconds)} left"
        if trend.direction is Direction.FALLING_BEHIND:
            return f"+{format_count(trend.per_second)}/s"
        if trend.direction is Direction.STUCK:
            return "stuck"
        if trend.direction is Direction.STEADY:
            return "flat" if trend.is_unread else "steady"
        return ""

    @property
    def behind(self) -> str:
        """The age of its oldest unread record, such as `~40m`. It is empty if there is none, or no figure."""
        return self.age.text if self.lag else ""

    @property
    def loss(self) -> str:
        """A note on the unread records that it has lost or may lose, if there are any."""
        if self.age.lost:
            return f"lost {plural(self.age.lost, 'record')}"
        if not self.is_urgent:
            return ""
        if self.expires_in_ms is None:
            return "may have lost records"
        if self.expires_in_ms == 0:
            return "may be losing records"
        return "may lose records"

    def as_json(self) -> dict[str, object]:
        """Returns its part of what `status --json` prints. The keys are `_SUBSCRIPTION_KEYS`."""
        age = self.age
        basis = age.basis.name.lower() if age.basis else None
        return {
            "subscription": self.subscription.name,
            "lag": self.lag,
            "age_ms": age.measured_ms,
            "age_at_least_ms": age.least_ms,
            "age_at_most_ms": age.most_ms,
            "age_from": basis,
            "expires_in_ms": self.expires_in_ms,
            "lost": age.lost,
            "trend": self.trend.direction.name.lower(),
            "temporary": self.is_temporary,
            "may_be_leaked": self.may_be_leaked,
        }

    def cells(self) -> dict[str, str]:
        """Returns its text under the titles of the columns that describe one subscription."""
        unknown = "" if self.lag == 0 else "?"
        if self.expires_in_ms is None:
            expires = unknown
        elif self.expires_in_ms == 0:
            expires = "now"
        else:
            expires = f"~{format_duration(self.expires_in_ms / 1000)}"
        lag = "unknown" if self.lag is None else f"{self.lag:,}"
        return {
            "SUBSCRIPTION": self.subscription.name,
            "LAG": lag,
            "BEHIND": self.behind or unknown,
            "TREND": f"{self.sign} {self.pace}".strip(),
            "EXPIRES": expires,
        }


class StreamHealth(Struct, frozen=True):
    view: LagView
    subscriptions: Sequence[SubscriptionHealth] = ()  # consumers first, and then temporary ones
    traffic: Traffic = Traffic()
    now_ms: int = 0

    @property
    def target(self) -> Target:
        return self.view.target

    @property
    def consumers(self) -> list[SubscriptionHealth]:
        """The subscriptions that are not temporary."""
        return [member for member in self.subscriptions if not member.is_temporary]

    @property
    def worst(self) -> SubscriptionHealth | None:
        """The consumer that is furthest behind."""
        return max(self.consumers, key=lambda consumer: consumer.severity, default=None)

    @property
    def lag_age_seconds(self) -> float | None:
        """How long ago its lag was measured."""
        if self.view.measured_ms is None:
            return None
        return max(self.now_ms - self.view.measured_ms, 0) / 1000

    @property
    def has_new_dead_letters(self) -> bool:
        return bool(self.traffic.taken) and is_dead_letter_stream(self.target)

    @property
    def silent_ms(self) -> int | None:
        """For how long a busy stream has taken nothing. For a dead-letter stream, silence is no fault."""
        if is_dead_letter_stream(self.target):
            return None
        return self.traffic.silent_ms

    @property
    def severity(self) -> Severity:
        """How bad its traffic is, whatever its consumers do."""
        if self.silent_ms is not None:
            return Severity(seconds=self.silent_ms / 1000)
        if self.has_new_dead_letters:
            return _DEAD_LETTERS
        return _NOT_A_CONSUMER

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.has_new_dead_letters:
            warnings.append(f"new dead letters: {self.traffic.taken}")
        if self.silent_ms is not None:
            warnings.append(f"silent for {format_duration(self.silent_ms / 1000)}")
        if self.view.problem and self.view.subscriptions is None:
            warnings.append("not listed")
        elif self.view.problem:
            warnings.append("out of date")
        if len(self.subscriptions) >= CROWDED:
            warnings.append(f"{len(self.subscriptions)}/{MAX_SUBSCRIPTIONS} taken")
        access = http_access(self.target.stream) if self.target.stream else None
        if access == "public":
            warnings.append("public input")
        elif access == "unknown":
            warnings.append("public input?")
        return warnings


class HealthRow(Struct, frozen=True):
    """A line of the table: one subscription, all of a stream's temporary ones, or a stream with none."""

    stream: StreamHealth
    members: Sequence[SubscriptionHealth]
    is_first: bool  # of its stream's rows, and so the one that shows what concerns the whole stream

    @property
    def only(self) -> SubscriptionHealth | None:
        """The row's subscription, if it has exactly one."""
        if len(self.members) == 1:
            return self.members[0]
        return None

    @property
    def is_behind(self) -> bool:
        return bool(self.only and self.only.lag)

    @property
    def leaks(self) -> int:
        return sum(member.may_be_leaked for member in self.members)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.leaks and self.only:
            notes.append("leaked?")
        elif self.leaks:
            notes.append(f"{self.leaks} leaked?")
        if self.only and not self.only.is_temporary and self.only.loss:
            notes.append(self.only.loss)
        if self.is_first:
            notes += self.stream.warnings
        return notes

    @property
    def severity(self) -> Severity:
        severities = [_NOT_A_CONSUMER]
        if self.only and not self.only.is_temporary:
            severities.append(self.only.severity)
        if self.is_first:
            severities.append(self.stream.severity)
        if self.notes:
            severities.append(Severity(seconds=_NOTED_SECONDS, tie_break=self.leaks))
        return max(severities)

    def as_json(self) -> dict[str, object]:
        """Returns what `status --json` prints."""
        stream = self.stream
        row: dict[str, object] = {"stream": stream.target.name}
        if self.only:
            row |= self.only.as_json()
        else:  # the same keys, all null
            row |= dict.fromkeys(_SUBSCRIPTION_KEYS)
        public = stream.target.stream.is_public if stream.target.stream else None
        error = stream.view.problem.message if stream.view.problem else None
        return row | {
            "public": public,
            "new_dead_letters": stream.has_new_dead_letters,
            "silent_ms": stream.silent_ms,
            "measured_ms": stream.view.measured_ms,
            "error": error,
        }

    def cells(self, bars: int = BARS) -> dict[str, str]:
        """Returns its text under each column's title."""
        if self.only:
            own = self.only.cells()
        else:
            name = f"({len(self.members)} temporary)" if self.members else "-"
            own = {"SUBSCRIPTION": name, "LAG": "", "BEHIND": "", "TREND": "", "EXPIRES": ""}
        traffic = self.stream.traffic.bars(bars) if self.is_first else ""
        as_of = ""
        if self.stream.lag_age_seconds is not None:
            as_of = format_duration(self.stream.lag_age_seconds)
        return {
            "STREAM": self.stream.target.name,
            **own,
            "TRAFFIC": traffic,
            "AS OF": as_of,
            "NOTE": ", ".join(self.notes),
        }


class AccountHealth(Struct, frozen=True):
    streams: dict[str, StreamHealth] = field(default_factory=dict)  # by id
    notes: Sequence[str] = ()  # where the figures come from, and why any are missing
    own_run: str | None = None  # the id in the names of this run's temporary subscriptions

    def rows(self, *, each_temporary: bool = False) -> list[HealthRow]:
        """Returns the table, worst first, without this run's own subscriptions."""
        rows = []
        for stream in self.streams.values():
            groups = []
            temporary = []
            for member in sorted(stream.subscriptions, key=lambda member: member.severity, reverse=True):
                if not member.is_temporary:
                    groups.append([member])
                elif self.own_run is None or self.own_run not in member.subscription.name:
                    temporary.append(member)
            if len(temporary) > _LISTED_TEMPORARIES and not each_temporary:
                groups.append(temporary)
            else:
                groups += [[member] for member in temporary]
            for place, group in enumerate(groups or [[]]):
                rows.append(HealthRow(stream, group, is_first=place == 0))
        return sorted(rows, key=lambda row: row.severity, reverse=True)
