"""What the app is told when it starts, and what it asks for when it ends."""

from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from k2tui.model import Decoding
from k2tui.reading import Plan


class Launch(Struct, frozen=True):
    plan: Plan = Plan()  # for the stream in the settings or, failing that, the first that the user opens
    filter: str = ""
    decoding: Decoding = Decoding()  # unless it is the default, it beats the one remembered for the stream
    file: Path | None = None  # saved records, which are shown with no account
    demo: bool = False


class Outcome(Enum):
    QUIT = auto()
    DEMO = auto()  # the user has no token yet, and wants to look round
