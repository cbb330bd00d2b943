"""The main screen's keys, in groups. A key is a method with `@command`, in a group that is listed here.

Actions import their dialogs when they run, so that the first frame does not wait for them.
"""

from k2tui.tui.actions import following, reading, resuming, ringing, searching, session, sharing, viewing
from k2tui.tui.actions.base import ActionGroup

GROUPS: tuple[type[ActionGroup], ...] = (
    reading.ReadActions,
    viewing.TabActions,
    searching.SearchActions,
    following.FollowActions,
    viewing.ViewActions,
    sharing.ShareActions,
    viewing.PaneActions,
    session.SessionActions,
    resuming.ResumeActions,
    ringing.RingActions,
)
