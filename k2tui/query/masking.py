"""Makes a run's masking from its settings."""

from k2tui.config import Paths, Settings
from k2tui.config.mask_key import load_mask_key
from k2tui.model import Masking


def masking_for(settings: Settings, paths: Paths) -> Masking:
    """Returns the masking with this machine's key and the settings' fields, whether or not it is to be on."""
    from k2tui.filters.pseudonyms import masked_fields

    return Masking(load_mask_key(paths), masked_fields(settings.mask_fields))
