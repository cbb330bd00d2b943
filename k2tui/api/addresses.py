"""Where K2 is, and where a token may be sent."""

import ipaddress
import re
from urllib.parse import urlsplit

from k2tui.errors import UsageError
from k2tui.model import checked_id

DEFAULT_API_BASE_URL = "https://api.cloudflare.com/client/v4"

# Strict, so that no two URL parsers can disagree about the host.
_URL = re.compile(
    r"https?://([a-z0-9_.-]+|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?(/[a-z0-9_.~%/-]*)?",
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


def checked_url(text: str, what: str) -> str:
    """A base URL that is safe to send a token to, without its last slash."""
    url = text.strip().rstrip("/")
    found = _URL.fullmatch(url)
    if not found or int(found["port"] or 0) > 65535:
        raise UsageError(
            f"The {what} is not a URL that k2tui can use.",
            "Write it as https://host[:port][/path], with no user name, query or fragment.",
        )
    if not url.lower().startswith("https:") and not is_loopback(url):
        raise UsageError(
            f"The {what} {url} would send the token unencrypted.", "Use https, or a loopback address."
        )
    return url
