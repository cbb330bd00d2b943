"""The questions that can be asked of records, each defined once for the app, the commands, Python and agents.

To add one, write a module here with a `Question` (see base.py), and register it below. It is then an option
of `k2tui replay`, an entry in the app's palette, and a name for `Records.ask`.
This file imports none of them, so that the command line can be parsed without loading any.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from k2tui.filters import Field
    from k2tui.questions.base import Question


class Registration(NamedTuple):
    name: str  # also that of its module
    class_name: str
    summary: str
    takes_field: bool = False
    has_own_command: bool = False  # and so is not an option of `replay`

    def create(self, field: "str | Field | None" = None, **parameters: Any) -> "Question[Any]":
        """Returns the question with its parameters, such as `limit`."""
        from k2tui.errors import UsageError
        from k2tui.filters import Field

        if self.takes_field and field is None:
            raise UsageError(f"{self.name} takes a field.")
        if not self.takes_field and field is not None:
            raise UsageError(f"{self.name} takes no field.")
        if isinstance(field, str):
            field = Field.parse(field)
        if field is not None:
            parameters["field"] = field
        definition = getattr(import_module(f"{__name__}.{self.name}"), self.class_name)
        question: Question[Any] = definition(**parameters)
        return question


_REGISTRATIONS = [
    Registration("count", "CountQuestion", "count the matches"),
    Registration("top", "TopQuestion", "list a field's commonest values", takes_field=True),
    Registration("describe", "DescribeQuestion", "list the headers and fields, with their types and shares"),
    Registration("explain", "ExplainQuestion", "rank what is different about the matches"),
    Registration(
        "patterns",
        "PatternsQuestion",
        "group a field's values (. is the content) by pattern",
        takes_field=True,
    ),
    Registration("changes", "ChangesQuestion", "say what changed, when and for whom", has_own_command=True),
]

QUESTIONS = {registration.name: registration for registration in _REGISTRATIONS}
