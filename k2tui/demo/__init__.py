"""A shop's streams on a local K2, with an incident or two to look into.

`facts` holds the answers, and `story.Story` puts the demo on any `LocalK2`.
"""

from k2tui.demo import facts
from k2tui.demo.process import demo_server

__all__ = ["demo_server", "facts"]
