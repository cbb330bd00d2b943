"""Questions about a capture, answered in worker processes: matches, histogram, top values and export."""

from k2tui.query.export import Exported, FileFormat, export, save_bytes
from k2tui.query.histogram import Bar, Histogram
from k2tui.query.loading import load_saved
from k2tui.query.question import Progress
from k2tui.query.search import Search, SearchStatus
from k2tui.query.selection import Selection, selected_records
from k2tui.query.survey import SeenField, Survey
from k2tui.query.tally import Ranking, Tally, TopValues, ValueCount
from k2tui.query.whole_file import check_destination
from k2tui.query.workers import Workers

__all__ = [
    "Bar",
    "Exported",
    "FileFormat",
    "Histogram",
    "Progress",
    "Ranking",
    "Search",
    "SearchStatus",
    "SeenField",
    "Selection",
    "Survey",
    "Tally",
    "TopValues",
    "ValueCount",
    "Workers",
    "check_destination",
    "export",
    "load_saved",
    "save_bytes",
    "selected_records",
]
