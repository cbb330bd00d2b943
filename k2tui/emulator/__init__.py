"""A local K2: both planes over HTTP on loopback, with switches for slow links and faults.

It shares no code with the client, so that one misreading of K2 cannot sit on both sides and pass.
"""

from k2tui.emulator.account import Stream
from k2tui.emulator.database import UnusableFolder
from k2tui.emulator.local import LocalK2
from k2tui.emulator.log import Entry
from k2tui.emulator.replies import Refusal, Reply, rate_limited
from k2tui.emulator.subscription import Subscription
from k2tui.emulator.switches import Hold, Late, Switches

__all__ = [
    "Entry",
    "Hold",
    "Late",
    "LocalK2",
    "Refusal",
    "Reply",
    "Stream",
    "Subscription",
    "Switches",
    "UnusableFolder",
    "rate_limited",
]
