"""Where K2 is, and where a token may be sent."""

import ipaddress
import re
from urllib.parse import urlsplit

from k2tui.errors import UsageError
from k2tui.model import checked_id

# Strict, so that no two URL parsers can disagree about the host.
_LABEL = r"[a-z0-9_-]{1,63}"
_URL = re.compile(
    rf"https?://({_LABEL}(\.{_LABEL})*\.?|\[[0-9a-f:]+\])(:[0-9]+)?(/[a-z0-9_.~%/-]*)?",
    re.IGNORECASE | re.ASCII,
)


def default_endpoint(stream_id: str) -> str:
    return f"https://{checked_id(stream_id, 'stream')}.k2.cloudflarestorage.com"


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _is_well_formed(url: str) -> bool:
    try:
        return _URL.fullmatch(url) is not None and urlsplit(url).port != 0
    except ValueError:  # the port is out of range, or the brackets hold no address
        return False


def checked_url(text: str, what: str) -> str:
    """A base URL that is safe to send a token to, without its last slash."""
    url = text.strip().rstrip("/")
    if not _is_well_formed(url):
        raise UsageError(
            f"The {what} is not a URL that k2tui can use.",
            "Write it as https://host[:port][/path], with no user name, query or fragment.",
        )
    if not url.lower().startswith("https:") and not is_loopback(url):
        raise UsageError(
            f"The {what} {url} would send the token unencrypted.", "Use https, or a loopback address."
        )
    return url
