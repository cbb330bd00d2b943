"""What the app is told when it starts, and what it asks for when it ends."""

from enum import Enum, auto
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from k2tui.model import Decoding
from k2tui.reading import Plan
from k2tui.units import parse_window


class Launch(Struct, frozen=True):
    streams: tuple[str, ...] = ()  # with none, the one in the settings, if there is one
    all_streams: bool = False
    files: tuple[Path, ...] = ()  # these are shown with no account
    plan: Plan = Plan()  # for those streams or, failing that, for the first that the user opens
    times: tuple[str | None, str | None] = None, None  # the plan's window, as it was typed
    filter: str | None = None  # even an empty one beats those of a saved investigation
    decoding: Decoding | None = None  # it beats the one that is remembered or saved
    demo: bool = False

    def plan_at(self, now_ms: int) -> Plan:
        """Returns the plan with its times counted from K2's clock, which is not known at the start."""
        return replace(self.plan, window=parse_window(*self.times, now_ms)) if any(self.times) else self.plan


class Outcome(Enum):
    QUIT = auto()
    DEMO = auto()  # the user has no token yet, and wants to look round
