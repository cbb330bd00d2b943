"""Tells which traits are likely to be part of an outcome, such as an error's level, and not its cause.

Counts cannot tell a cause from its effect, so this goes by names. It only puts a finding later.
"""

import re
from collections.abc import Iterable

from k2tui.filters import Field
from k2tui.filters.fields import snake_case

_OUTCOME_NAME = re.compile(
    r"(?:\A|_)(?:level|lvl|severity|status|errors?|err|exceptions?|stack|stacktrace|traceback|message|msg"
    r"|logs|thrown|panic|outcome|result|success|ok|failed|failure|reason"
    r"|response_bytes|response_size|bytes_sent)(?:_|\Z)"
    r"|\A(?:body|bytes)\Z"  # an OTLP log's message, and an access log's size
)
_OUTCOME_VALUE = re.compile(r"fail|error|exception|timeout|declined|rejected", re.IGNORECASE)
_DURATION_NAME = re.compile(
    r"latency|duration|elapsed|(?:\A|_)(?:took|dur|ttfb|rtt|delay|wait)(?:_|\Z)|time(?:_|\Z)"
    r"|(?:\A|_)(?:ms|us|ns|millis|micros|nanos|milliseconds|secs?|seconds)\Z"
)
_SETTING_NAME = re.compile(r"timeout|limit|ttl|interval|deadline|(?:\A|_)max_")


class SymptomJudge:
    """Judges traits for a filter, given its text and the fields that it names."""

    def __init__(self, filter_text: str, named: Iterable[Field]) -> None:
        names = [snake_case(field.label) for field in named]
        names_outcome = any(map(_OUTCOME_NAME.search, names))
        self.is_about_outcome = names_outcome or bool(_OUTCOME_VALUE.search(filter_text))
        self._is_about_duration = any(map(_DURATION_NAME.search, names))

    def is_outcome(self, field: Field, trait_filter: str) -> bool:
        if not self.is_about_outcome:
            return False
        return bool(_OUTCOME_NAME.search(snake_case(field.label)) or _OUTCOME_VALUE.search(trait_filter))

    def is_time_taken(self, field: Field, *, has_unit: bool) -> bool:
        """Whether a field of numbers or durations measures how long the work took.

        If the filter asks for slow records, the time of one step may well be the cause.
        """
        name = snake_case(field.label)
        if self._is_about_duration or _SETTING_NAME.search(name):
            return False
        return has_unit or bool(_DURATION_NAME.search(name))
