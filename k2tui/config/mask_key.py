"""The private key with which this machine makes pseudonyms."""

import re
import secrets

from k2tui.config.files import Paths, changing, read_text, replace_text
from k2tui.errors import FileError
from k2tui.model import MaskKey

_KEY_BYTES = 32


def load_mask_key(paths: Paths) -> MaskKey:
    """Returns the key, which is made the first time that it is needed."""
    path = paths.mask_key
    text = read_text(path).strip()
    if not text:
        with changing(path):
            text = read_text(path).strip()  # another process may have made it meanwhile
            if not text:
                text = secrets.token_hex(_KEY_BYTES)
                replace_text(path, f"{text}\n")
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise FileError(
            f"{path} is damaged: it must hold 64 hexadecimal digits.",
            "Restore it, or delete it to get a new key. With a new key, every pseudonym changes.",
        )
    return MaskKey.fromhex(text)
