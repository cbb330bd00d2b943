"""k2tui's own subscriptions and captures, which are given back however the process ends."""

from k2tui.temporary.journal import Owner
from k2tui.temporary.resources import TempResources
from k2tui.temporary.subscription import Purpose, TemporarySubscription, is_temporary

__all__ = ["Owner", "Purpose", "TempResources", "TemporarySubscription", "is_temporary"]
