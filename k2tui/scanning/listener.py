"""How a scan tells its user what is happening, without printing anything itself."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from k2tui.config import TokenWait
from k2tui.reading import Progress


class ScanListener:
    """Ignores everything. A front end overrides what it shows."""

    shows_cost = False  # if True, `say` gets a replay's size and price before it starts, for one more request

    def say(self, text: str) -> None:
        """Takes something that the user should know: a gap, a caveat, a price."""

    def following(self, title: str, snapshot: Callable[[], Progress]) -> AbstractContextManager[None]:
        """Returns a context that lasts as long as the read. `snapshot` gives its progress at any time."""
        return nullcontext()

    def read_ended(self, progress: Progress, matched: int | None) -> None:
        """Takes the final progress, however the read ended. `matched` is None if it applied no filter."""

    def token_wait(self) -> TokenWait:
        """Returns how to wait for a keyring that may be asking for a password."""
        return TokenWait()
