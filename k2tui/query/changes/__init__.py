"""What changed? counting.py is the query, and report.py turns its counts into changes.

The detectors between them are volume.py, values.py, numbers.py and repeats.py, which all use shifts.py.
"""

from k2tui.query.changes.axis import Coverage
from k2tui.query.changes.counting import AccountCounts, CountChanges, StreamCounts
from k2tui.query.changes.coverage import StreamRead, coverages
from k2tui.query.changes.detections import ChangeKind
from k2tui.query.changes.report import Baseline, Change, StreamReport, judge_stream, ranked_changes

__all__ = [
    "AccountCounts",
    "Baseline",
    "Change",
    "ChangeKind",
    "CountChanges",
    "Coverage",
    "StreamCounts",
    "StreamRead",
    "StreamReport",
    "coverages",
    "judge_stream",
    "ranked_changes",
]
