"""Questions about a capture, answered in worker processes: matches, histogram, top values and export."""

from k2tui.search.export import Exported, FileFormat, export, save_bytes
from k2tui.search.histogram import Bar, Histogram
from k2tui.search.loading import load_saved
from k2tui.search.question import Progress
from k2tui.search.search import Search, SearchStatus
from k2tui.search.selection import Selection, selected_records
from k2tui.search.survey import SeenField, Survey
from k2tui.search.tally import Ranking, Tally, TopValues, ValueCount
from k2tui.search.whole_file import check_destination
from k2tui.search.workers import Workers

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
