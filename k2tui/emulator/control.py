"""The control plane: Cloudflare's API for accounts, streams and lag."""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import Annotated, Any
from weakref import WeakKeyDictionary

from msgspec import UNSET, Meta, Struct, UnsetType, ValidationError, convert, to_builtins

from k2tui.emulator.account import DEFAULT_RETENTION_SECONDS, Account, Stream
from k2tui.emulator.calls import Call
from k2tui.emulator.replies import Refusal, Reply, rate_limited, rfc3339, success
from k2tui.emulator.subscription import Subscription
from k2tui.emulator.switches import Switches

_RATE_WINDOW_MS = 300_000
_QUERY_LIMIT = 300
_ORIGIN = re.compile(r"https?://([A-Za-z0-9.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?")


class _Cors(Struct, forbid_unknown_fields=True):
    origins: Annotated[list[str], Meta(max_length=5)] | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.origins is UNSET or self.origins == ["*"]:
            return
        if len(set(self.origins)) < len(self.origins) or not all(map(_ORIGIN.fullmatch, self.origins)):
            raise ValueError('origins must be distinct http(s)://host[:port] origins, or "*" alone')


class _Http(Struct, forbid_unknown_fields=True):
    enabled: bool | UnsetType = UNSET
    authentication: bool | UnsetType = UNSET
    cors: _Cors | UnsetType = UNSET


class _WorkerBinding(Struct, forbid_unknown_fields=True):
    enabled: bool


class _Settings(Struct, forbid_unknown_fields=True, kw_only=True):
    retention_seconds: Annotated[int, Meta(ge=3600, le=2_592_000)] | UnsetType = UNSET
    http: _Http | UnsetType = UNSET
    worker_binding: _WorkerBinding | UnsetType = UNSET


class _NewStream(_Settings):
    name: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_]{1,128}\Z")]

    def __post_init__(self) -> None:
        if self.http is not UNSET and self.http.enabled is UNSET:
            raise ValueError("http needs `enabled`")


class _Paging(Struct):
    page: Annotated[int, Meta(ge=1)] = 1
    per_page: Annotated[int, Meta(ge=1, le=100)] = 25


def _merged(settings: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    merged = dict(settings)
    for name, value in given.items():
        if isinstance(value, dict):
            value = _merged(settings.get(name, {}), value)
        merged[name] = value
    return merged


def _changed(settings: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings after a request. As in Cloudflare's `cf`, HTTP is private by default."""
    settings = _merged(settings, given)
    if "http" in given and settings["http"]["enabled"]:
        settings["http"].setdefault("authentication", True)
    if not (settings["http"]["enabled"] or settings["worker_binding"]["enabled"]):
        raise Refusal(10204, "Invalid request: at least one input must be enabled")
    return settings


class _RateLimit:
    """Counts requests in five minutes. Going over the limit blocks all of them for the next five."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque()
        self._blocked_until_ms = 0

    def count(self, now_ms: int, limit: int) -> Reply | None:
        """Counts one request, and returns its refusal if it is blocked."""
        if now_ms >= self._blocked_until_ms:
            while self._recent and self._recent[0] <= now_ms - _RATE_WINDOW_MS:
                self._recent.popleft()
            self._recent.append(now_ms)
            if len(self._recent) > limit:
                self._blocked_until_ms = now_ms + _RATE_WINDOW_MS
        blocked_ms = self._blocked_until_ms - now_ms
        if blocked_ms > 0:
            return rate_limited(math.ceil(blocked_ms / 1000))
        return None


class ControlPlane:
    """Answers each route with the method of its name."""

    def __init__(self, account: Account, switches: Switches, endpoint: Callable[[Stream], str]) -> None:
        self._account = account
        self._switches = switches
        self._endpoint = endpoint
        self._requests = _RateLimit()
        self._queries = _RateLimit()
        self._measured_lags = WeakKeyDictionary[Subscription, tuple[int, int]]()  # when, and how many records

    def answer(self, call: Call) -> Reply:
        self._authorize(call)
        if refusal := self._requests.count(self._account.now_ms(), self._switches.request_limit):
            return refusal
        handler: Callable[[Call], Reply] = getattr(self, f"_{call.route}")
        return handler(call)

    def _authorize(self, call: Call) -> None:
        if "authorization" not in call.headers:
            raise Refusal(9106)
        if call.token is None:
            raise Refusal(6003)
        if call.token not in self._account.tokens:
            raise Refusal(10000)
        if call.ids.get("account", self._account.id) != self._account.id:
            raise Refusal(10000, status=403)
        if "/k2/" in call.path:
            needed = "read" if call.route in ("list_streams", "get_stream", "lag") else "write"
            if needed not in self._account.tokens[call.token]:
                raise Refusal(10000, status=403)

    def _metrics(self, call: Call) -> Reply:
        from k2tui.emulator.metrics import answer_query

        if not self._switches.metrics:
            raise Refusal(7003)
        if refusal := self._queries.count(self._account.now_ms(), _QUERY_LIMIT):
            return refusal
        is_allowed = "analytics" in self._account.tokens[call.token or ""]
        return answer_query(call, self._account, self._switches, is_allowed=is_allowed)

    def _accounts(self, call: Call) -> Reply:
        if self._switches.accounts == "refused":
            raise Refusal(9109)
        if self._switches.accounts != "listed":
            return self._page(call, [])
        return self._page(call, [{"id": self._account.id, "name": "Local K2", "type": "standard"}])

    def _verify_user_token(self, call: Call) -> Reply:
        raise Refusal(1000)  # every token here is an account token, and those fail this check

    def _verify_account_token(self, call: Call) -> Reply:
        return success({"id": self._account.id, "status": "active"})

    def _list_streams(self, call: Call) -> Reply:
        part = call.query.get("name", "").lower()
        streams = [stream for stream in self._account.streams.values() if part in stream.name.lower()]
        return self._page(call, [self._view(stream) for stream in streams])

    def _create_stream(self, call: Call) -> Reply:
        given = to_builtins(call.parse(_NewStream))
        name = given.pop("name")
        defaults = {
            "retention_seconds": DEFAULT_RETENTION_SECONDS,
            "http": {"enabled": False},
            "worker_binding": {"enabled": True},
        }
        return success(self._view(self._account.create_stream(name, _changed(defaults, given))))

    def _get_stream(self, call: Call) -> Reply:
        return success(self._view(self._stream(call)))

    def _update_stream(self, call: Call) -> Reply:
        stream = self._stream(call)
        given = to_builtins(call.parse(_Settings))
        if not given:
            raise Refusal(10204, "Invalid request: give http, worker_binding or retention_seconds")
        stream.settings = _changed(stream.settings, given)
        stream.modified_ms = self._account.now_ms()
        return success(self._view(stream))

    def _delete_stream(self, call: Call) -> Reply:
        self._account.streams.pop(call.checked_id("stream"), None)
        return success({})

    def _lag(self, call: Call) -> Reply:
        stream = self._stream(call)
        return success([found.view() | self._lag_of(stream, found) for found in stream.oldest_first()])

    def _lag_of(self, stream: Stream, subscription: Subscription) -> dict[str, object]:
        status = "unsupported" if stream.is_partitioned else self._switches.lag
        now = self._account.now_ms()
        measured_ms, records = self._measured_lags.get(subscription, (None, 0))
        if measured_ms is None or not 0 <= now - measured_ms < 1000 * self._switches.lag_cache_seconds:
            records = stream.log.end - subscription.committed
            self._measured_lags[subscription] = (now, records)
        records += self._switches.lag_excess
        if status == "missing":
            return {}
        count = str(records) if status == "available" else None
        return {"lag": {"status": status, "records": count}}

    def _stream(self, call: Call) -> Stream:
        return self._account.stream(call.checked_id("stream"))

    def _view(self, stream: Stream) -> dict[str, object]:
        return {
            "id": stream.id,
            "name": stream.name,
            "endpoint": self._endpoint(stream),
            **stream.settings,
            "created_at": rfc3339(stream.created_ms),
            "modified_at": rfc3339(stream.modified_ms),
        }

    def _page(self, call: Call, rows: Sequence[object]) -> Reply:
        try:
            asked = convert(call.query, _Paging, strict=False)
        except ValidationError as error:
            raise Refusal(10204, f"Invalid request: {error}") from None
        size = min(asked.per_page, self._switches.page_size)
        shown = rows[(asked.page - 1) * size : asked.page * size]
        info = {"count": len(shown), "page": asked.page, "per_page": size, "total_count": len(rows)}
        return success(shown, result_info=info)
