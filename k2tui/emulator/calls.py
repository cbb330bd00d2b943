"""A request as the planes see it: which route it is for, and its checked body."""

import re
import zlib
from collections.abc import Mapping
from typing import Literal, TypeVar

from msgspec import DecodeError, Struct, json

from k2tui.emulator.replies import Refusal

MAX_REQUEST_BYTES = 5_000_000
_LONGEST_JSON_ESCAPE = 6  # characters for one byte of a header

Route = Literal[
    "accounts",
    "verify_user_token",
    "verify_account_token",
    "list_streams",
    "create_stream",
    "get_stream",
    "update_stream",
    "delete_stream",
    "lag",
    "metrics",
    "create_subscription",
    "list_subscriptions",
    "get_subscription",
    "delete_subscription",
    "consume",
    "ack",
    "nack",
    "extend",
    "produce",
    "send",
    "preflight",
    "unknown",
]

CONTROL_PREFIX = "/client/v4"
_STREAMS = CONTROL_PREFIX + "/accounts/{account}/k2/streams"
_SUBSCRIPTION = "/streams/{stream}/subscriptions/{subscription}"
_ROUTES: dict[Route, str] = {
    "consume": f"POST {_SUBSCRIPTION}/consume",
    "ack": f"POST {_SUBSCRIPTION}/batches/{{batch}}/ack",
    "nack": f"POST {_SUBSCRIPTION}/batches/{{batch}}/nack",
    "extend": f"POST {_SUBSCRIPTION}/batches/{{batch}}/extend",
    "produce": "POST /streams/{stream}/produce",
    "send": "POST /bindings/{stream}/send",  # not K2's: it is for the stand-in for a Worker's binding
    "preflight": "OPTIONS /streams/{stream}/produce",
    "create_subscription": "POST /streams/{stream}/subscriptions",
    "list_subscriptions": "GET /streams/{stream}/subscriptions",
    "get_subscription": f"GET {_SUBSCRIPTION}",
    "delete_subscription": f"DELETE {_SUBSCRIPTION}",
    "metrics": f"POST {CONTROL_PREFIX}/graphql",
    "accounts": f"GET {CONTROL_PREFIX}/accounts",
    "verify_user_token": f"GET {CONTROL_PREFIX}/user/tokens/verify",
    "verify_account_token": f"GET {CONTROL_PREFIX}/accounts/{{account}}/tokens/verify",
    "list_streams": f"GET {_STREAMS}",
    "create_stream": f"POST {_STREAMS}",
    "get_stream": f"GET {_STREAMS}/{{stream}}",
    "update_stream": f"PATCH {_STREAMS}/{{stream}}",
    "delete_stream": f"DELETE {_STREAMS}/{{stream}}",
    "lag": f"GET {_STREAMS}/{{stream}}/subscriptions",
}
_PATTERNS = {route: re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", line)) for route, line in _ROUTES.items()}

_Body = TypeVar("_Body")


def find_route(method: str, path: str) -> tuple[Route, dict[str, str]]:
    """Returns a request's route, and the ids in its path."""
    for route, pattern in _PATTERNS.items():
        if found := pattern.fullmatch(f"{method} {path}"):
            return route, found.groupdict()
    return "unknown", {}


def body_limit(route: Route) -> int:
    """Returns the most bytes in a body. A binding's limit is on the records, and their JSON is longer."""
    if route == "send":
        return _LONGEST_JSON_ESCAPE * MAX_REQUEST_BYTES
    return MAX_REQUEST_BYTES


class Call(Struct, frozen=True):
    route: Route
    path: str
    ids: Mapping[str, str]  # account, stream, subscription, batch: those that the path has
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in lower case
    body: bytes

    @property
    def is_control(self) -> bool:
        return self.path.startswith(CONTROL_PREFIX)

    @property
    def token(self) -> str | None:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and token:
            return token
        return None

    def checked_id(self, what: str) -> str:
        if not re.fullmatch(r"[0-9a-f]{32}", self.ids[what]):
            raise Refusal(10204, f"Invalid request: a {what} id is 32 lowercase hexadecimal digits")
        return self.ids[what]

    def parse(self, shape: type[_Body]) -> _Body:
        if self.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(10205)
        try:
            return json.decode(self._plain_body(), type=shape)
        except (DecodeError, UnicodeError, RecursionError, zlib.error) as error:
            raise Refusal(10204, f"Invalid request: {error}") from None

    def _plain_body(self) -> bytes:
        if len(self.body) > body_limit(self.route):
            raise Refusal(10206)
        encoding = self.headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return self.body
        if encoding != "gzip":
            raise Refusal(10205, "Content-Encoding must be gzip, or left out")
        inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
        plain = inflater.decompress(self.body, MAX_REQUEST_BYTES + 1)
        if len(plain) > MAX_REQUEST_BYTES:
            raise Refusal(10206)
        if not inflater.eof or inflater.unused_data:
            raise Refusal(10204, "Invalid request: the body is not one whole gzip member")
        return plain
