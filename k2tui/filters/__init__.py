"""The filter language: parser.py has the grammar, and matcher.py finds the records that a filter asks for."""

from k2tui.filters.completion import Completion, Seen, complete, suggestions
from k2tui.filters.editing import inlined, term, with_term, with_window
from k2tui.filters.field import Field
from k2tui.filters.highlighting import highlights
from k2tui.filters.lexer import bracketed, syntax
from k2tui.filters.matcher import Matches, compile_filter
from k2tui.filters.parser import check_name, parse
from k2tui.filters.tree import EVERYTHING, Filter, combine
from k2tui.filters.values import field_values

__all__ = [
    "EVERYTHING",
    "Completion",
    "Field",
    "Filter",
    "Matches",
    "Seen",
    "bracketed",
    "check_name",
    "combine",
    "compile_filter",
    "complete",
    "field_values",
    "highlights",
    "inlined",
    "parse",
    "suggestions",
    "syntax",
    "term",
    "with_term",
    "with_window",
]
