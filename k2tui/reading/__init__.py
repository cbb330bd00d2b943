"""Reads a stream through a temporary subscription: each record once, in log order. Start at reader.py."""

from k2tui.reading.placement import Placement, Placer, StartPoint
from k2tui.reading.plan import MARGIN_MS, MemoryBudget, Plan, Source, Tuning
from k2tui.reading.progress import END_OF_FILE, THE_LIMIT, Phase, Progress
from k2tui.reading.reader import Reader

__all__ = [
    "END_OF_FILE",
    "MARGIN_MS",
    "THE_LIMIT",
    "MemoryBudget",
    "Phase",
    "Placement",
    "Placer",
    "Plan",
    "Progress",
    "Reader",
    "Source",
    "StartPoint",
    "Tuning",
]
