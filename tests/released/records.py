"""The folder of each release, and the records that each one exported to its `saved` folder."""

from pathlib import Path

from k2tui.model import Record

RELEASES = [Path(__file__).with_name(version) for version in ("0.1.0", "0.2.0")]
START_MS = 1_790_164_800_000

RECORDS = [
    Record(START_MS, b'{"id":9007199254740993,"amount":19.90}', {"event-type": "order.created"}),
    Record(START_MS, b'{"id":9007199254740993,"amount":19.90}', {"event-type": "order.created"}),
    Record(START_MS + 1, "Malmö \u202e 😀\r\n\x1b[31m\x7f".encode(), {"näme": 'a "b"\tc', "empty": ""}),
    Record(START_MS + 2000, bytes(range(256)), {"content-type": "application/octet-stream"}),
    Record(START_MS + 1500, b"", {"stream": "a header, not a stream", "note": "nor a note"}),
    Record(START_MS + 3000, b"\xff\xfe\x00not UTF-8", {}),
    Record(START_MS + 4000, b'{"timestamp_ms":1,"content":"inner","k2tui":{"version":99}}', {}),
]
