"""A local K2: both planes over HTTP on loopback, in memory, with switches for slow links and faults.

It shares no code with the client, so that one misreading of K2 cannot sit on both sides and pass.
"""

from k2tui.emulator.account import Stream
from k2tui.emulator.local import LocalK2
from k2tui.emulator.log import Entry
from k2tui.emulator.replies import Reply, rate_limited
from k2tui.emulator.subscription import Subscription
from k2tui.emulator.switches import Hold, Late, Switches

__all__ = ["Entry", "Hold", "Late", "LocalK2", "Reply", "Stream", "Subscription", "Switches", "rate_limited"]
