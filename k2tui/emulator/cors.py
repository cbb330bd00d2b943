"""Which web pages may produce to a stream."""

from k2tui.emulator.account import Stream
from k2tui.emulator.calls import Call


def cors_headers(call: Call, stream: Stream | None) -> dict[str, str]:
    """What lets a browser produce, if its page's origin is one that the stream allows."""
    origin = call.headers.get("origin")
    if origin is None or stream is None or call.route not in ("produce", "preflight"):
        return {}
    allowed = stream.settings["http"].get("cors", {}).get("origins", ["*"])
    if allowed != ["*"] and origin not in allowed:
        return {}
    return {
        "Access-Control-Allow-Origin": "*" if allowed == ["*"] else origin,
        "Access-Control-Allow-Methods": "POST",
        "Access-Control-Allow-Headers": "Authorization, Content-Type, Content-Encoding",
        "Vary": "Origin",
    }
