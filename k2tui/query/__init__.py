"""Questions about records. base.py says what a query is; captures.py and arrivals.py are its two drivers."""

from k2tui.query.arrivals import load_file
from k2tui.query.base import Count, MatchedBlock, Query, Reach
from k2tui.query.block_scan import Selection
from k2tui.query.captures import CapturedStream, LiveQuery, ScanProgress
from k2tui.query.export import Exported, FileFormat, check_destination, export, save_bytes, selected_records
from k2tui.query.fields import FieldList, Fields, SeenField
from k2tui.query.histogram import Bar, Histogram
from k2tui.query.pool import Workers
from k2tui.query.search import Search, SearchStatus
from k2tui.query.top import Ranking, TopValues, ValueCount

__all__ = [
    "Bar",
    "CapturedStream",
    "Count",
    "Exported",
    "FieldList",
    "Fields",
    "FileFormat",
    "Histogram",
    "LiveQuery",
    "MatchedBlock",
    "Query",
    "Ranking",
    "Reach",
    "ScanProgress",
    "Search",
    "SearchStatus",
    "SeenField",
    "Selection",
    "TopValues",
    "ValueCount",
    "Workers",
    "check_destination",
    "export",
    "load_file",
    "save_bytes",
    "selected_records",
]
