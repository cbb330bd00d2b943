"""Random records that know what they hold, and random filters that judge one record at a time.

It is the filter language as the manual tells it, with none of the matcher's code or short cuts.
"""

import gzip
import json
import operator
import re
from fnmatch import fnmatchcase
from fractions import Fraction
from typing import NamedTuple

import regex
import zstandard

from k2tui.model import Record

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
ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}


class Value(NamedTuple):
    kind: str  # a JSON type, or "untyped" for a header's or a logfmt value
    text: str  # what a comparison sees
    written: str = ""
    shown: str = ""  # as written, with escapes resolved
    parts: object = None


class Known(NamedTuple):
    record: Record
    fact: str
    shown: str
    document: Value | None
    pairs: list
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


def _logfmt(rng):
    pairs = [(rng.choice(KEYS[:6]), rng.choice([*WORDS, *NUMBERS, "x a=bob y"])) for _ in range(3)]
    tokens = [
        f"{key}={json.dumps(value, ensure_ascii=False) if re.search(r'[^!#-~]', value) else value}"
        for key, value in pairs
    ]
    return " ".join(["log", *tokens]), pairs


def random_record(rng, facts):
    fact, document, pairs = rng.choice(facts), None, []
    if fact == "json":
        document = _json(rng, rng.choice([["object"]] * 8 + [["list"], ["string", "number"]]))
        content, shown = document.written.encode(), document.shown
    elif fact == "text":
        shown, pairs = _logfmt(rng)
        content = shown.encode()
    else:
        content = b"\0\xff" + rng.choice(WORDS).encode() + b"\\" if fact == "binary" else b""
        shown = content.decode(errors="surrogateescape")
    if compressed := rng.random() < 0.05:
        content = rng.choice([zstandard.compress, lambda data: gzip.compress(data, mtime=0)])(content)
    headers = {rng.choice(KEYS): rng.choice(WORDS + NUMBERS) for _ in range(rng.choice([0, 0, 1, 2]))}
    return Known(Record(0, content, headers), fact, shown, document, pairs, compressed)


def _quoted(text):
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _texts(known):
    return [known.shown, *known.record.headers, *known.record.headers.values()]


def _at(value, path):
    if value is None or not path:
        return [value] if value else []
    step, inner = path[0], []
    if isinstance(step, str):
        inner = [value.parts.get(step)] if value.kind == "object" else []
    elif value.kind == "list":
        inner = value.parts if step is None else value.parts[step:][:1] * (-len(value.parts) <= step)
    return [found for each in inner for found in _at(each, path[1:])]


def random_field(rng):
    """Its spelling, and a function that gives its values."""
    name, form = rng.choice(KEYS), rng.randrange(3)

    def headers(known):
        return [Value("untyped", v) for k, v in known.record.headers.items() if k.lower() == name.lower()]

    def anywhere(known):
        paths = [[name], ["a", "b"]] if name == "a.b" else [[name]]
        logfmt = [Value("untyped", value) for key, value in known.pairs if key == name]
        return headers(known) + [found for path in paths for found in _at(known.document, path)] + logfmt

    if form == 0:
        return f"h:{_quoted(name)}", headers
    if form == 1:
        return name if name in KEYS[:6] else _quoted(name), anywhere
    path = [
        rng.choice([*KEYS, *KEYS[:2], None, None, 0, -1]) for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3]))
    ]
    steps = [f".{_quoted(s)}" if isinstance(s, str) else "[]" if s is None else f"[{s}]" for s in path]
    return "." + "".join(steps).removeprefix("."), lambda known: _at(known.document, path)


def _equals(value, wanted, quoted):
    if quoted:
        return value.text == wanted and value.kind not in ("number", "literal")
    if wanted in NUMBERS:
        return value.text in NUMBERS and Fraction(value.text) == Fraction(wanted)
    return fnmatchcase(value.text, wanted) and (wanted, value.kind) != ("null", "string")


def _ordered(holds, value, wanted, quoted):
    if wanted in NUMBERS and not quoted:
        return value.text in NUMBERS and holds(Fraction(value.text), Fraction(wanted))
    return value.kind in ("string", "untyped") and holds(value.text, wanted)


def _searcher(source):
    has_capital = source != source.lower()
    return regex.compile(source, 0 if has_capital else regex.IGNORECASE).search


def _comparison(rng, field, sign):
    spelling, values = field
    quoted = rng.random() < 0.3
    bare = [
        *NUMBERS,
        "a",
        "ab",
        "bob",
        "007",
        "null",
        "true",
        "é",
        "Malmö",
        "a/b",
        "*",
        "*",
        "a*",
        "*b*b*",
        "1*1",
    ]
    wanted = rng.choice(REGEXES if "~" in sign else WORDS + NUMBERS if quoted else bare)

    def passes(value):
        if sign in ORDERS:
            return _ordered(ORDERS[sign], value, wanted, quoted)
        found = _searcher(wanted)(value.text) if "~" in sign else _equals(value, wanted, quoted)
        return bool(found) != sign.startswith("!")

    written = _quoted(wanted) if quoted else f"/{wanted}/" if "~" in sign else wanted
    return rng.choice(["", " "]).join([spelling, sign, written]), lambda known: any(
        map(passes, values(known))
    )


def _text(rng):
    word = rng.choice([*WORDS[1:], *NUMBERS, '"a":', '":"', "}{", ",", "ot", "\n", "σ", "00e"])

    def folded(text):
        return text.lower().replace("ς", "σ") if word == word.lower() else text

    return _quoted(word), lambda known: any(folded(word) in folded(text) for text in _texts(known))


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
    fact = rng.choice(["json", "text", "binary", "empty", "compressed", "badjson"])
    return f"is:{fact}", lambda known: known.compressed if fact == "compressed" else known.fact == fact


def random_filter(rng, depth=0):
    """Its text, and a function that judges a record."""
    form = rng.choice(["term"] * (3 + 4 * depth) + ["not", "and", "or", "list"])
    if form == "term":
        if rng.random() < 0.6:
            return _comparison(rng, random_field(rng), rng.choice(["=", "=", "=", "!=", "~", "!~", *ORDERS]))
        return rng.choice([_text, _text, _regex, _fact])(rng)
    if form == "not":
        text, passes = random_filter(rng, depth + 1)
        return rng.choice(
            ["not ", "NOT ", "!", "- " if text[0] == "-" else "-"]
        ) + text, lambda known: not passes(known)
    field, count = random_field(rng), rng.randint(2, 6 if form == "list" else 3)
    parts = [
        _comparison(rng, field, "=") if form == "list" else random_filter(rng, depth + 1)
        for _ in range(count)
    ]
    joiner, verdict = (
        (rng.choice([" ", " and ", "&&"]), all) if form == "and" else (rng.choice([" or ", "||"]), any)
    )
    return f"({joiner.join(text for text, _ in parts)})", lambda known: verdict(
        passes(known) for _, passes in parts
    )
