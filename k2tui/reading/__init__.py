"""Reads a stream through a temporary subscription: each record once, in log order. Start at reader.py."""

from k2tui.reading.plan import Plan, Source, Tuning
from k2tui.reading.progress import Phase, Progress
from k2tui.reading.reader import Reader
from k2tui.reading.sifting import Sink

__all__ = ["Phase", "Plan", "Progress", "Reader", "Sink", "Source", "Tuning"]
