"""Works out which stream the user means, as far as that needs no request."""

import re
from collections.abc import Sequence
from difflib import get_close_matches

from k2tui.config import Settings
from k2tui.errors import UsageError


def chosen_stream(settings: Settings) -> str:
    ids = _ids_in(settings.endpoint)
    if not (settings.stream or ids):
        raise UsageError("No stream is chosen.", "Give its name or id with -s, or set K2_STREAM_ID.")
    return settings.stream or ids[-1]


def is_chosen(settings: Settings, stream_id: str, name: str) -> bool:
    chosen = (settings.stream or "").lower()
    return chosen in (stream_id, name.lower()) or stream_id in _ids_in(settings.endpoint)[-1:]


def given_endpoint(settings: Settings, stream_id: str, name: str) -> str | None:
    """`--endpoint`, if it is this stream's. A redrive's other stream must not be sent there."""
    return settings.endpoint if is_chosen(settings, stream_id, name) else None


def checked_reference(text: str) -> str:
    if not re.fullmatch(r"[\w$-]{1,128}", text.strip()):
        raise UsageError(
            "That is not a stream's name, id or binding.",
            "A name has only letters, digits and underscores. For a URL, use --endpoint.",
        )
    return text.strip()


def _ids_in(url: str | None) -> list[str]:
    return re.findall(r"\b[0-9a-f]{32}\b", (url or "").lower())


def near_names(text: str, names: Sequence[str], command: str) -> str:
    close = get_close_matches(text.lower(), [name.lower() for name in names])
    near = [name for name in names if name.lower() in close or text.lower() in name.lower()]
    return f"Did you mean {' or '.join(near[:5])}?" if near else f"`{command}` lists them."
