"""The instant that a time in a dialog means."""

from k2tui.units import parse_time as instant

__all__ = ["instant"]
