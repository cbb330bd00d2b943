"""The filter language: parser.py has the grammar, and matcher.py finds the records that a filter asks for."""

from k2tui.filters.ast import EVERYTHING, Filter, combine, narrowing
from k2tui.filters.contents import Contents, contents_of, is_encoded, pack_contents
from k2tui.filters.editing import (
    Completion,
    complete,
    function_term,
    highlights,
    inlined,
    negated,
    term,
    with_term,
    with_window,
)
from k2tui.filters.extraction import field_documents
from k2tui.filters.fields import Field
from k2tui.filters.lexer import bracketed, syntax
from k2tui.filters.matcher import Matches, compile_filter, rows_within
from k2tui.filters.parser import check_name, parse
from k2tui.filters.values import field_values, read_field

__all__ = [
    "EVERYTHING",
    "Completion",
    "Contents",
    "Field",
    "Filter",
    "Matches",
    "bracketed",
    "check_name",
    "combine",
    "compile_filter",
    "complete",
    "contents_of",
    "field_documents",
    "field_values",
    "function_term",
    "highlights",
    "inlined",
    "is_encoded",
    "narrowing",
    "negated",
    "pack_contents",
    "parse",
    "read_field",
    "rows_within",
    "syntax",
    "term",
    "with_term",
    "with_window",
]
