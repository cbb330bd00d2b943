"""Settings and where they come from: flags, variables, profiles, the keyring and wrangler files."""

from k2tui.config.files import Paths
from k2tui.config.preferences import Preferences
from k2tui.config.profiles import DEFAULT_PROFILE, Profile, Profiles, checked_profile_name
from k2tui.config.settings import Flags, Settings, load_settings, save_login, signed_out, switch_profile
from k2tui.config.tokens import TokenWait, check_keyring, token_from_command
from k2tui.config.wrangler import Wrangler, find_wrangler

__all__ = [
    "DEFAULT_PROFILE",
    "Flags",
    "Paths",
    "Preferences",
    "Profile",
    "Profiles",
    "Settings",
    "TokenWait",
    "Wrangler",
    "check_keyring",
    "checked_profile_name",
    "find_wrangler",
    "load_settings",
    "save_login",
    "signed_out",
    "switch_profile",
    "token_from_command",
]
