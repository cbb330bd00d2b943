"""The records in the files under 0.1.0/saved, which that release exported."""

from k2tui.model import Record

_START_MS = 1_790_164_800_000

RECORDS = [
    Record(_START_MS, b'{"id":9007199254740993,"amount":19.90}', {"event-type": "order.created"}),
    Record(_START_MS, b'{"id":9007199254740993,"amount":19.90}', {"event-type": "order.created"}),
    Record(_START_MS + 1, "Malmö \u202e 😀\r\n\x1b[31m\x7f".encode(), {"näme": 'a "b"\tc', "empty": ""}),
    Record(_START_MS + 2000, bytes(range(256)), {"content-type": "application/octet-stream"}),
    Record(_START_MS + 1500, b"", {"stream": "a header, not a stream", "note": "nor a note"}),
    Record(_START_MS + 3000, b"\xff\xfe\x00not UTF-8", {}),
    Record(_START_MS + 4000, b'{"timestamp_ms":1,"content":"inner","k2tui":{"version":99}}', {}),
]
