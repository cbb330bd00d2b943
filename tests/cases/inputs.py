"""Records of the kinds that have broken other stream and log viewers."""

import gzip
import json
from base64 import b64decode

import zstandard

from k2tui.emulator import Reply
from k2tui.model import Record
from k2tui.units import now_ms

STAMP = now_ms() - 600_000
STOCK = b'{"err":"stock gone"}'
FORMULAS = {"a": "=1+2", "b": "+1+2", "c": "-1+2", "d": "@SUM(A1)", "e": "\t=1+2", "=f": " =1+2"}

CONTENTS = {
    "odd_id": b'{"id":9007199254740993}',
    "even_id": b'{"id":9007199254740992}',
    "numbers": b'{"amt":19.90,"fx":0.1234567890123456789012,"big":1e400}',
    "nan": b'{"temp":NaN,"unit":"C"}',
    "twice": b'{"paid":false,"paid":true}',
    "binary": b"ok\xff\xfe\x00\x80",
    "latin_1": b'{"name":"Ren\xe9"}',
    "nul_7": b"\x007",
    "word": b'{"state":"paid"}',
    "cut": b'{"id":7,"items":[',
    "deep": b"[" * 20_000 + b"]" * 20_000,
    "nines": b"9" * 5000,
    "half_emoji": rb'{"n":"cut \ud83d"}',
    "closing_tag": b'{"path":"[/srv/app]"}',
    "colour_tag": b"[red] alert",
    "open_tag": b"range [b +",
    "controls": b"ok\x1b[2J\x1b]0;hi\x1b\\\rFAIL",
    "escaped_controls": rb'{"m":"\u001b[2J \u202e"}',
    "long_string": b'"' + b"x" * 989_990 + b'lastword"',
    "zeros": b"[" + b"0," * 400_000 + b"4242]",
    "gzip": gzip.compress(STOCK, mtime=0),
    "gzip_cut": gzip.compress(STOCK, mtime=0)[:-12],
    "gzip_bomb": gzip.compress(bytes(10_000_000), mtime=0) * 20,  # 200 MB, made without holding them
    "zstd": zstandard.compress(STOCK),
    "wide": '{"s":"注文確認 👩‍🚒 12µs"}'.encode(),
    "empty": b"",
    "null": b"null",
    "empty_string": b'""',
    "space": b" ",
    "no_headers": b"bare",
    "nameless": b"nameless",
    "escapes": rb'{"city":"Malm\u00f6","url":"a\/b"}',
    "long_lines": ("a line that is wider than the window\t" * 8 + "\r\n  indented \n").encode(),
    "formulas": b"=cmd|' /C calc'!A0",
}
HEADERS = {
    "closing_tag": {"[/b]": "[/srv/app]"},
    "colour_tag": {"[/b]": "[red] alert"},
    "open_tag": {"[/b]": "range [b +"},
    "controls": {"x\x1b[2J": "\x1b]0;hi\x07\x9b2J\u202e\n"},
    "empty": {"why": "ping"},
    "nameless": {"": "anon"},
    "formulas": FORMULAS,
}
RECORDS = {
    name: Record(STAMP + number, content, HEADERS.get(name, {}))
    for number, (name, content) in enumerate(CONTENTS.items())
}
_ERROR = {"code": 10204, "message": "[/srv/app] [red] \x1b[2J\u202e"}
RUDE_ERROR = Reply(400, json.dumps({"success": False, "errors": [_ERROR]}).encode())
RUDE_ERROR_SHOWN = r"K2 10204: [/srv/app] [red] \x1b[2J\u202e"


def add_to(k2, records):
    return k2.add_stream("odd", [(record.timestamp_ms, record.content, record.headers) for record in records])


def parse_saved(data):
    """Reads saved records without k2tui's help, and as strictly as any other JSON reader would."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    lines = [json.loads(line, parse_constant=refuse) for line in data.splitlines()]
    read = {"utf8": str.encode, "base64": b64decode}
    return [
        Record(line["timestamp_ms"], read[line["encoding"]](line["content"]), line["headers"])
        for line in lines
    ]
