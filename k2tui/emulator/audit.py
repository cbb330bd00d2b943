"""A record of what clients asked of the local K2."""

from collections import Counter, deque
from dataclasses import dataclass, field

from msgspec import structs

from k2tui.emulator.account import Stream
from k2tui.emulator.calls import Call, Route

_KEPT_CALLS = 2000
_KEPT_BODY_BYTES = 4096


@dataclass(slots=True)
class Audit:
    """Every request counts when it arrives, whether or not it then fails."""

    requests: Counter[Route] = field(default_factory=Counter)
    control_requests: int = 0
    touched: Counter[str] = field(default_factory=Counter)  # consume, ack, nack, extend by subscription name
    calls: deque[Call] = field(default_factory=lambda: deque(maxlen=_KEPT_CALLS))  # long bodies are cut
    bytes_sent: int = 0

    def note(self, call: Call, stream: Stream | None) -> None:
        self.requests[call.route] += 1
        self.control_requests += call.is_control
        self.calls.append(structs.replace(call, body=call.body[:_KEPT_BODY_BYTES]))
        subscription = stream.subscriptions.get(call.ids.get("subscription", "")) if stream else None
        if subscription and call.route in ("consume", "ack", "nack", "extend"):
            self.touched[subscription.name] += 1

    def calls_to(self, route: Route) -> list[Call]:
        return [call for call in list(self.calls) if call.route == route]
