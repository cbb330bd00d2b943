"""Records with a secret of each kind in each encoding, and the search for any of them in an output."""

import base64
import gzip
import json
import re
from urllib.parse import quote, quote_plus, unquote

import cbor2
import msgspec
import zstandard

from k2tui.model import MaskedField, Masking, MaskKey, Record

MASKING = Masking(MaskKey(b"k" * 32), (MaskedField(".customer.name", None, ("customer", "name")),))
START_MS = 1_790_000_000_000

EMAIL = "zelda.fitz@wonderland.org"
CARD = "4539148803436467"
KEY_BODY = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC"
# Each is known only by its name.
BY_NAME = {
    "password": "hunter2!xyzzy",
    "clientSecret": "plugh-7731-frob",
    "X-Api-Key": "quux99corge",
    "cookie": "sid=grault42",
    "signature": "0badc0de0badc0de",
    "phone": "+447700900461",
}
# Each is known by its form, wherever it stands.
BY_FORM = [
    EMAIL,
    CARD,
    "5425 2334 3010 9903",
    "GB33BUKB20201555555555",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJ6ZWxkYSJ9.garplyWaldo77",
    "ghp_" + "Fred1Thud2" * 3,
    "Bearer wibble77wobble88",
    "postgres://app:flob4wubble@db.internal/shop",
    f"-----BEGIN PRIVATE KEY-----\n{KEY_BODY}\n-----END PRIVATE KEY-----",
]
CHOSEN = "Zaphod Beeblebrox"  # under .customer.name
WITHHELD = "blorp9binary"

_FRAGMENTS = [
    *(
        "zelda",
        "wonderland",
        CARD,
        CARD[4:],
        "2334 3010",
        "BUKB2020",
        "garplyWaldo",
        "Fred1Thud2",
        "wibble77",
    ),
    *("flob4wubble", KEY_BODY, "xyzzy", "plugh", "quux99", "grault42", "0badc0de", "7700900461"),
    *("Beeblebrox", WITHHELD),
]


def _document(number):
    return {
        "order_id": f"ord_{number}",
        "status": 500 if number % 3 == 0 else 200,
        **BY_NAME,
        "notes": [f"seen {value} here" for value in BY_FORM],
        "instrument": int(CARD),
        "by_address": {EMAIL: 1},
        "customer": {"name": CHOSEN},
    }


def _encodings(document):
    """Yields the document's content and headers in each encoding."""
    text = json.dumps(document)
    data = text.encode()
    flat = {**BY_NAME, **{f"note{place}": value for place, value in enumerate(BY_FORM)}}
    yield data, {}
    yield json.dumps(document, indent=2).encode(), {}
    yield data + b"\n" + data, {}
    yield data[:-2], {}
    yield gzip.compress(data), {"content-encoding": "gzip"}
    yield zstandard.compress(data), {}
    yield text.encode("utf-16"), {}
    yield msgspec.msgpack.encode(document), {"content-type": "application/msgpack"}
    yield cbor2.dumps(document), {"content-type": "application/cbor"}
    yield json.dumps({"body": text}).encode(), {}
    yield json.dumps({"body": json.dumps({"inner": text})}).encode(), {}
    yield json.dumps({"body": base64.b64encode(data).decode()}).encode(), {}
    yield json.dumps({"body": base64.b64encode(gzip.compress(data)).decode()}).encode(), {}
    yield re.sub("[e@4]", lambda found: rf"\u{ord(found[0]):04x}", json.dumps(flat)).encode(), {}
    yield f"INFO got {text}".encode(), {}
    yield f"INFO got {json.dumps(text)[1:-1]}".encode(), {}
    yield f"INFO got {flat!r}".encode(), {}
    yield f"GET /pay?state={quote_plus(text)} 200".encode(), {}
    yield (
        ("GET /pay?" + "&".join(f"{name}={quote(value, safe='')}" for name, value in flat.items())).encode(),
        {},
    )
    yield " ".join(f"\x1b[2m{name}\x1b[0m={json.dumps(value)}" for name, value in flat.items()).encode(), {}
    yield "\n".join(f"{name}: {value}" for name, value in flat.items()).encode(), {}
    yield b"{}", {**flat, EMAIL: "1"}
    yield b"\x07\x01\x12\x0c" + WITHHELD.encode(), {}
    yield gzip.compress(data)[:-12], {}


def planted_records(rounds=1):
    records = []
    for _ in range(rounds):
        for place in range(len(list(_encodings({})))):
            content, headers = list(_encodings(_document(len(records))))[place]
            records.append(Record(START_MS + 1000 * len(records), content, {"event-type": "paid", **headers}))
    return records


def leaks(output):
    """Returns the secrets in `output`, even as hex, base64, escapes or percent-encoding."""
    text = output.decode(errors="replace") if isinstance(output, bytes) else output
    readings = [text, unquote(text), re.sub(r"\\+u00(\w\w)", lambda found: unquote(f"%{found[1]}"), text)]
    for word in re.findall(r"[A-Za-z0-9+/]{16,}", text):
        data = base64.b64decode(word[: len(word) // 4 * 4])
        readings.append(data.decode("latin-1"))
        if data.startswith((b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd")):
            return ["compressed content"]
    for run in re.findall(r"(?:[0-9a-f]{2} {1,2}){6,}", text):
        readings.append(bytes.fromhex(run).decode("latin-1"))
    return [fragment for fragment in _FRAGMENTS if any(fragment in reading for reading in readings)]
