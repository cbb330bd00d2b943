"""Where k2tui keeps its files."""

from pathlib import Path

from msgspec import Struct
from platformdirs import PlatformDirs

from k2tui.errors import ConfigError


class Paths(Struct, frozen=True):
    """The user's folders. Each is made by whoever first writes to it."""

    config: Path
    state: Path
    cache: Path

    @classmethod
    def default(cls) -> "Paths":
        folders = PlatformDirs("k2tui", appauthor=False)
        try:
            paths = folders.user_config_path, folders.user_state_path, folders.user_cache_path
            return cls(*(path.expanduser() for path in paths))  # an older platformdirs leaves `~` in them
        except RuntimeError:
            raise ConfigError(
                "You have no home folder: set HOME to a folder that you can write to."
            ) from None

    @property
    def profiles(self) -> Path:
        return self.config / "profiles.toml"

    @property
    def preferences(self) -> Path:
        return self.config / "preferences.json"

    @property
    def journal(self) -> Path:
        return self.state / "journal"

    @property
    def ledger(self) -> Path:
        return self.state / "redrives" / "ledger.sqlite"

    @property
    def captures(self) -> Path:
        return self.cache / "captures"
