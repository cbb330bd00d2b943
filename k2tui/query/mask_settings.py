"""Makes a run's masking from its options, its profile and this machine's key."""

import os
from collections.abc import Sequence

from k2tui.config import Flags, Paths, load_settings
from k2tui.config.mask_key import load_mask_key
from k2tui.model import Masking


def masking_of(fields: Sequence[str], paths: Paths) -> Masking:
    from k2tui.filters.pseudonyms import masked_fields

    return Masking(load_mask_key(paths), masked_fields(fields))


def masking_asked_for(flags: Flags) -> Masking | None:
    """Returns the masking that the flags or else the profile ask for, or None if it is to be off."""
    if flags.mask is False:
        return None
    # Only the profile is read, so that a bad account or token does not keep a file from being read.
    own_flags = Flags(profile=flags.profile, mask=flags.mask, mask_fields=flags.mask_fields)
    environ = {"K2TUI_PROFILE": os.environ.get("K2TUI_PROFILE", "")}
    paths = Paths.default()
    settings = load_settings(own_flags, environ, paths, saved_token=False)
    if settings.mask:
        return masking_of(settings.mask_fields, paths)
    return None
