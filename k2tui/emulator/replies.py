"""What the local K2 answers: envelopes, and K2's errors by their codes."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from msgspec import Struct, field, json

# No source gives the code for a 21st stream or a full account, so this is one that no client can know.
OVER_QUOTA = 10299

_ERRORS = {
    971: (429, "Please wait and consider throttling your request speed"),
    1000: (401, "Invalid API Token"),
    6003: (400, "Invalid request headers"),
    7003: (404, "No route for the URI"),
    9106: (400, "Missing Authorization header"),
    9109: (403, "Unauthorized to access requested resource"),
    10000: (401, "Authentication error"),
    10200: (404, "Stream not found"),
    10201: (422, "That name is already in use"),
    10204: (400, "Invalid request"),
    10205: (415, "Content-Type must be application/json"),
    10206: (413, "The request is over 5,000,000 bytes"),
    10207: (413, "A record is over 1,000,000 bytes"),
    10208: (401, "Authorization is required"),
    10209: (401, "Invalid API token"),
    10210: (403, "The token lacks the permission for this request"),
    10211: (503, "K2 is temporarily unavailable"),
    10212: (503, "The outcome of the append is unknown"),
    10213: (500, "Internal error"),
    10214: (503, "Storage read failed"),
    10215: (404, "Subscription not found"),
    10216: (429, "All 128 leases are taken"),
    10217: (409, "An earlier read by this worker is still running"),
    10218: (409, "The lease is no longer held"),
    10219: (422, "The stream has 100 subscriptions"),
    OVER_QUOTA: (422, "The account is over its quota"),
}


class LazyBody(Struct, frozen=True):
    """A body that is made as it is sent, since a client may hang up after its first bytes."""

    length: int
    pieces: Iterator[bytes]


class Reply(Struct, frozen=True):
    status: int = 200
    body: bytes | LazyBody = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    content_type: str = "application/json"
    delay: float = 0  # seconds before it is sent


PROXY_ERROR = Reply(502, b"<html><body><h1>502 Bad Gateway</h1></body></html>", content_type="text/html")
PROXY_TIMEOUT = Reply(
    504, b"<html><body><h1>504 Gateway Timeout</h1></body></html>", content_type="text/html"
)


class Refusal(Exception):
    """One of K2's errors. `message` and `status` replace the usual ones for that code."""

    def __init__(self, code: int, message: str = "", *, status: int = 0) -> None:
        usual_status, usual_message = _ERRORS[code]
        self.code = code
        self.message = message or usual_message
        self.status = status or usual_status

    def reply(self, route: str) -> Reply:
        error = {"code": self.code, "message": self.message}
        body: dict[str, object]
        if route in ("produce", "send"):
            body = {"success": False, "error": error | {"retryable": self.code == 10211}}
        else:
            body = {"success": False, "errors": [error], "messages": [], "result": None}
        return Reply(self.status, json.encode(body))


def success(result: object, **more: object) -> Reply:
    return Reply(200, json.encode({"success": True, "errors": [], "messages": [], "result": result, **more}))


def rate_limited(seconds: int) -> Reply:
    """Returns Cloudflare's answer to a user who is over the request limit."""
    refusal = Refusal(971).reply("")
    return Reply(refusal.status, refusal.body, {"Retry-After": str(seconds)})


def rfc3339(timestamp_ms: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=timestamp_ms)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
