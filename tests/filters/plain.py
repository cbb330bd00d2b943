"""Random records that know what they hold, and random filters that judge one record at a time.

It is the filter language as the manual tells it, with none of the matcher's code or short cuts.
"""

import gzip
import json
import operator
import re
import zlib
from datetime import datetime
from fnmatch import fnmatchcase
from fractions import Fraction
from functools import partial
from typing import NamedTuple
from urllib.parse import quote_plus, unquote_plus

import cramjam
import regex
import zstandard

from k2tui.model import Record
from tests.filters.matching import STREAM, is_marked

KEYS = ["a", "b", "A", "id", "né", "a.b", 'q"', ""]
WORDS = [
    *("", " ", "a", "ab", "aB", "not", "\nother", "bob", "bobby", "007", "null", "true", "a b", "a/b", "e9"),
    *(
        "é",
        "É",
        "Malmö",
        "ΟΔΟΣ",
        "οδος",
        "確認",
        "🚒",
        '"',
        "\\",
        "\\n",
        "a*b",
        "a=bob",
        "{",
        ":",
        "u00",
        "ab" * 20,
    ),
]
NUMBERS = [
    *(
        "0",
        "-0",
        "1",
        "1.0",
        "7",
        "-7",
        "100",
        "1e2",
        "1001",
        "1001.0",
        "1.001e3",
        "10010E-1",
        "-1001",
        "0.1",
    ),
    *("0.10000000000000000001", "9007199254740992", "9007199254740993", "1e400", "2e400", "1e-400", "9" * 30),
]
REGEXES = [
    *("ab", "^a", "b$", "a.b", r"\d\d", "bob|not", "ab?", "o{2}|bo+b", "[é]", "É", "malmö", r"a\/b", r"\\n"),
    *("(a|b)b", "(?i)Ab", "^$", r"\bbob\b", "o(?!b)", r"1\.0", "e9", r"\x61b", "[^a-z]", "a{0}b", '":', "id"),
]
INSTANTS = [
    *("2026-10-11T10:00:00Z", "2026-10-11T10:00:00.500Z", "2026-10-11T12:00:00+02:00"),
    *("2026-10-11T09:59:59.999999Z", "2026-10-10T23:30:00-11:00"),
]
EPOCHS = {
    "1791712800": INSTANTS[0],
    "1791712800500": INSTANTS[1],
    "9007199254740992": "2255-06-05T23:47:34.740992Z",
}
EPOCHS["9007199254740993"] = "2255-06-05T23:47:34.740993Z"
DURATIONS = {"485ms": 485, "1.5s": 1500, "1500ms": 1500, "1m30s": 90_000, "2m": 120_000, "900us": 0.9}
NUMBERS += ["1791712800", "1791712800500"]
WORDS += [*INSTANTS, *DURATIONS]
ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Value(NamedTuple):
    kind: str  # a JSON type, or "events"
    text: str  # what a comparison sees
    written: str = ""
    shown: str = ""  # as written, with escapes resolved
    parts: object = None
    typed: bool = True  # False for what was found in plain text, and None for a header


class Known(NamedTuple):
    record: Record
    fact: str
    shown: str
    document: Value | None
    compressed: bool


def _string(rng, text):
    def spelled(character):
        units = character.encode("utf-16-be").hex()
        escaped = "".join(rf"\u{rng.choice([unit, unit.upper()])}" for unit in re.findall("....", units))
        usual = json.dumps(character, ensure_ascii=False)[1:-1].replace("/", rng.choice(["/", r"\/"]))
        return escaped if rng.random() < (0.03 if character.isascii() else 0.4) else usual

    return Value("string", text, f'"{"".join(map(spelled, text))}"', f'"{text}"')


def _json(rng, kinds=("string", "string", "number", "number", "literal", "list", "object"), depth=0):
    kind = rng.choice(kinds[:5] if depth > 2 else kinds)
    if kind == "string":
        return _string(rng, rng.choice(WORDS + NUMBERS))
    if kind in ("number", "literal"):
        text = rng.choice(NUMBERS if kind == "number" else ["true", "false", "null"])
        return Value(kind, text, text, text)
    values = [_json(rng, depth=depth + 1) for _ in range(rng.randrange(5))]
    keys = [_string(rng, rng.choice(KEYS)) for _ in values]
    space = rng.choice(["", "", " ", "\n"])

    def spelled(form):
        if kind == "list":
            return "[" + f",{space}".join(getattr(value, form) for value in values) + "]"
        members = (f"{getattr(k, form)}:{space}{getattr(v, form)}" for k, v in zip(keys, values, strict=True))
        return "{" + ",".join(members) + "}"

    parts = values if kind == "list" else {key.text: value for key, value in zip(keys, values, strict=True)}
    return Value(kind, spelled("shown"), spelled("written"), spelled("shown"), parts)


def _untyped(value):
    parts = value.parts
    if value.kind == "list":
        parts = list(map(_untyped, parts))
    elif value.kind == "object":
        parts = {key: _untyped(each) for key, each in parts.items()}
    return value._replace(parts=parts, typed=False)


def _kind_in_text(value):
    return (
        "literal"
        if value == "true"
        else "number"
        if value in NUMBERS and "e" not in value.lower()
        else "string"
    )


def _log_line(rng):
    """A line with pairs, a query string or JSON after a prefix, and the object of its fields."""
    form = rng.choice(["pairs", "pairs", "query", "json"])
    if form == "json":
        document = _json(rng, ["object"])
        if document.parts and "\n" not in document.written:
            return f"12:00 INFO {document.written}", _untyped(document)
    pairs = {key: rng.choice([*WORDS, *NUMBERS, "x a=bob y"]) for key in rng.sample(KEYS[:6], 3)}
    if form == "query":
        line = "GET /find?" + "&".join(f"{key}={quote_plus(value)}" for key, value in pairs.items())
    else:
        line = "log " + rng.choice([" ", ", "]).join(
            f"{key}={json.dumps(value, ensure_ascii=False) if re.search(r'[^!#-z]', value) else value}"
            for key, value in pairs.items()
        )
    parts = {key: Value(_kind_in_text(value), value, typed=False) for key, value in pairs.items()}
    return line, Value("object", "", parts=parts, typed=False)


def random_record(rng, facts):
    fact, document = rng.choice(facts), None
    if fact == "json" and rng.random() < 0.1:
        events = [_json(rng, ["object"]) for _ in range(rng.randint(2, 3))]
        gap = rng.choice(["\n", "\r\n", ""])
        content, shown = gap.join(e.written for e in events).encode(), gap.join(e.shown for e in events)
        document = Value("events", shown, parts=events)
    elif fact == "json":
        document = _json(rng, rng.choice([["object"]] * 8 + [["list"], ["string", "number"]]))
        content, shown = document.written.encode(), document.shown
    elif fact == "text":
        shown, document = _log_line(rng)
        content = shown.encode()
    else:
        content = b"\0\xff" + rng.choice(WORDS).encode() + b"\\" if fact == "binary" else b""
        shown = content.decode(errors="surrogateescape")
    if compressed := rng.random() < 0.05:
        codecs = [zstandard.compress, zlib.compress, cramjam.lz4.compress, partial(gzip.compress, mtime=0)]
        content = bytes(rng.choice(codecs)(content))
    headers = {rng.choice(KEYS): rng.choice(WORDS + NUMBERS) for _ in range(rng.choice([0, 0, 1, 2]))}
    return Known(Record(0, content, headers), fact, shown, document, compressed)


def _quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _texts(known):
    return [known.shown, *known.record.headers, *known.record.headers.values()]


def _elements(value):
    return value.parts if value.kind in ("list", "events") else []


def _at(value, path, is_root=True):
    if value is None or not path:
        return [value] if value else []
    step = path[0]
    if isinstance(step, str):
        inner = [each.parts.get(step) for each in [value, *_elements(value)] if each.kind == "object"]
    else:
        listed = [value] if is_root and value.kind == "object" else _elements(value)
        inner = listed if step is None else listed[step:][:1] * (-len(listed) <= step)
    return [found for each in inner for found in _at(each, path[1:], False)]


def _path(rng, steps, keyed=False):
    path = [rng.choice([*KEYS, *KEYS[:2], None, None, 0, -1]) for _ in range(steps)]
    path = ([rng.choice(KEYS)] if keyed else []) + path
    spelled = [f".{_quoted(s)}" if isinstance(s, str) else "[]" if s is None else f"[{s}]" for s in path]
    return "." + "".join(spelled).removeprefix("."), path


def _in_content(known, path):
    """Text as a whole is a string. It is not a list, though its fields can be reached as an event's."""
    if known.fact == "text" and not any(isinstance(step, str) for step in path):
        return [] if path else [Value("string", known.shown, typed=False)]
    return _at(known.document, path)


def random_field(rng, in_element=None):
    """Its spelling, and a function that gives its values."""
    name, form = rng.choice(KEYS), rng.randrange(bool(in_element), 3)

    def headers(known):
        found = [value for key, value in known.record.headers.items() if key.lower() == name.lower()]
        return [Value("string", value, typed=None) for value in found]

    def anywhere(known):
        paths = [[name], ["a", "b"]] if name == "a.b" else [[name]]
        return headers(known) + [found for path in paths for found in _at(known.document, path)]

    if form == 0:
        return f"h:{_quoted(name)}", headers
    if form == 1:
        return name if name in KEYS[:6] else _quoted(name), anywhere
    spelling, path = _path(rng, rng.choice([0, 1, 1, 1, 2, 2, 3]), keyed=in_element == "event")
    return spelling, lambda known: _in_content(known, path)


def _instant(text):
    return datetime.fromisoformat(EPOCHS.get(text, text)) if text in [*INSTANTS, *EPOCHS] else None


def _equals(value, wanted, quoted):
    if value.typed is False and (quoted or wanted not in NUMBERS) and value.text == unquote_plus(wanted):
        return "*" not in wanted or quoted or fnmatchcase(value.text, wanted)
    if quoted:
        return value.text == wanted and not (value.typed and value.kind in ("number", "literal"))
    if wanted in NUMBERS:
        return value.text in NUMBERS and Fraction(value.text) == Fraction(wanted)
    if wanted in INSTANTS:
        return _instant(value.text) == _instant(wanted)
    if wanted in DURATIONS:
        return DURATIONS.get(value.text) == DURATIONS[wanted]
    return fnmatchcase(value.text, wanted) and not (
        value.typed and (wanted, value.kind) == ("null", "string")
    )


def _ordered(holds, value, wanted, quoted):
    if wanted in NUMBERS and not quoted:
        return value.text in NUMBERS and holds(Fraction(value.text), Fraction(wanted))
    if wanted in INSTANTS:
        return bool(_instant(value.text)) and holds(_instant(value.text), _instant(wanted))
    if wanted in DURATIONS and not quoted:
        return value.text in DURATIONS and holds(DURATIONS[value.text], DURATIONS[wanted])
    kinds = ("string",) if value.typed else ("string", "number", "literal")
    return value.kind in kinds and holds(value.text, wanted)


def _searcher(source):
    has_capital = source != source.lower()
    return regex.compile(source, 0 if has_capital else regex.IGNORECASE).search


def _comparison(rng, field, sign):
    """Its text, a function that judges a record, and its value as written."""
    spelling, values = field
    quoted = rng.random() < 0.3
    words = ["a", "ab", "bob", "007", "null", "true", "é", "Malmö", "a/b", "*", "*", "a*", "*b*b*", "1*1"]
    bare = [*NUMBERS, *INSTANTS, *DURATIONS, *words]
    wanted = rng.choice(REGEXES if "~" in sign else WORDS + NUMBERS if quoted else bare)

    def fits(value):
        if sign in ORDERS:
            return _ordered(ORDERS[sign], value, wanted, quoted)
        return _searcher(wanted)(value.text) if "~" in sign else _equals(value, wanted, quoted)

    def passes(value):
        return any(map(fits, [value, *value.parts] if value.kind == "list" else [value])) != sign.startswith(
            "!"
        )

    written = _quoted(wanted) if quoted else f"/{wanted}/" if "~" in sign else wanted
    text = rng.choice(["", " "]).join([spelling, sign, written])
    return text, lambda known: any(map(passes, values(known))), written


def _type(rng, field):
    spelling, values = field
    names = {"string": "string", "list": "array", "object": "object", "number": "number", "true": "boolean"}
    names |= {"false": "boolean", "null": "null"}
    wanted = rng.choice(["array", "object", "null", "string", "number", "boolean"])

    def name(value):
        return names.get(value.text if value.kind == "literal" else value.kind, "object")

    return f"type({spelling})={wanted}", lambda known: wanted in map(name, values(known))


def _element(rng, depth, in_element):
    """An event may be a line of text, whose object this file does not spell, so it is asked only for keys."""
    spelling, path = _path(rng, rng.choice([0, 0, 1, 1]), keyed=in_element == "event")
    text, passes = random_filter(rng, depth + 1, "part" if any(isinstance(s, str) for s in path) else "event")

    def judge(known):
        found = _at(known.document, [*path, None])
        return any(passes(Known(Record(0, b""), "json", each.text, each, False)) for each in found)

    return f"{spelling}[]({text})", judge


def _text(rng):
    word = rng.choice([*WORDS[1:], *NUMBERS, '"a":', '":"', "}{", ",", "ot", "\n", "σ", "00e"])

    def folded(text):
        return text.lower().replace("ς", "σ") if word == word.lower() else text

    return _quoted(word), lambda known: any(folded(word) in folded(text) for text in _texts(known))


def _holds(rng):
    words = rng.sample(["a", "ab", "aB", "bob", "e9", "a b", "a/b", "Malmö", "確認", "null"], 2)

    def is_whole(word, text):
        edges = [letter.isascii() and letter.isalnum() for letter in (word[0], word[-1])]
        return re.search("(?<![A-Za-z0-9])" * edges[0] + re.escape(word) + "(?![A-Za-z0-9])" * edges[1], text)

    def passes(known):
        texts = [known.shown, *known.record.headers.values()]
        return any(is_whole(word, text) for word in words for text in texts)

    return f"holds({', '.join(map(_quoted, words))})", passes


def _regex(rng):
    source = rng.choice(REGEXES)

    def passes(known):
        as_bytes = known.shown.encode(errors="surrogateescape").decode("latin-1")
        return any(map(_searcher(source), _texts(known) + [as_bytes] * (known.fact == "binary")))

    return f"/{source}/", passes


def _fact(rng):
    if rng.random() < 0.3:
        size = rng.randrange(60)
        return f"size:>{size}", lambda known: len(known.record.content) > size
    if rng.random() < 0.2:
        name = rng.choice(["orders", "ORD*", "order", "*s", "payments"])
        return f"stream:{name}", lambda _: fnmatchcase(STREAM, name.lower())
    if rng.random() < 0.2:
        return "is:marked", lambda known: is_marked(known.record)
    fact = rng.choice(["json", "text", "binary", "empty", "compressed", "badjson"])
    return f"is:{fact}", lambda known: known.compressed if fact == "compressed" else known.fact == fact


def random_filter(rng, depth=0, in_element=None):
    """Its text, and a function that judges a record."""
    form = rng.choice(["term"] * (3 + 4 * depth) + ["not", "and", "or", "list", "element"])
    if form == "element":
        return _element(rng, depth, in_element)
    if form == "term":
        if rng.random() < 0.05:
            return _type(rng, random_field(rng, in_element))
        if in_element or rng.random() < 0.6:
            sign = rng.choice(["=", "=", "=", "!=", "~", "!~", *ORDERS])
            return _comparison(rng, random_field(rng, in_element), sign)[:2]
        return rng.choice([_text, _text, _regex, _fact, _holds])(rng)
    if form == "not":
        text, passes = random_filter(rng, depth + 1, in_element)
        sign = rng.choice(["not ", "NOT ", "!", "- " if text[0] == "-" else "-"])
        return sign + text, lambda known: not passes(known)
    if form == "list":
        field = random_field(rng, in_element)
        parts = [_comparison(rng, field, "=") for _ in range(rng.randint(1, 6))]
        text = f"{field[0]} in ({rng.choice([',', ', ']).join(part[2] for part in parts)})"
        return text, lambda known: any(part[1](known) for part in parts)
    parts = [random_filter(rng, depth + 1, in_element) for _ in range(rng.randint(2, 3))]
    joiner = rng.choice([" ", " and ", "&&"] if form == "and" else [" or ", "||"])
    verdict = all if form == "and" else any
    return f"({joiner.join(text for text, _ in parts)})", lambda known: verdict(
        passes(known) for _, passes in parts
    )
