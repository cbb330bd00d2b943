"""Field names (of a header, of a place in the content, or of either), and the quoting of any text."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from k2tui.errors import FilterError
from k2tui.printable import printable

MAX_STEPS = 100

PathStep = str | int | None  # a key, an index, or every element of a list
FieldPath = tuple[PathStep, ...]

QUOTED = r'"(?:[^"\\]|\\.)*+"'

# Any other backslash stands for itself, so that "C:\new" and "\d+ ms" mean what they say.
_ESCAPE = re.compile(r'\\(["\\])|\\u\{((?:10|[0-9a-fA-F])?[0-9a-fA-F]{1,4})\}')
_KEY = r"[\w@$][\w@$-]*+"
_HEADER = r"[\w@$.:/+#%^'`*-]++"
_STEP = rf"\.({_KEY}|{QUOTED})|\.?\[(-?[0-9]{{1,9}}|{QUOTED}|)\]"
FIELD = rf"[hH]:(?:{_HEADER}|{QUOTED})|(?=\.)(?:{_STEP})++|{_KEY}(?:{_STEP})*+|{QUOTED}|\."
FIELD_OR_PATTERN = rf"pattern\((?:{FIELD})\)|{FIELD}"


class Field(Struct, frozen=True):
    """A bare name, such as `order_id`, has both a `name` and a `path`."""

    name: str | None = None  # of a header, in any case
    path: FieldPath | None = None
    as_pattern: bool = False  # `pattern(message)`, whose values are the patterns of the field's

    @staticmethod
    def header(name: str) -> "Field":
        return Field(name=name)

    @staticmethod
    def json(path: Iterable[PathStep]) -> "Field":
        return Field(path=tuple(path))

    @staticmethod
    def parse(text: str) -> "Field":
        text = text.strip()
        if not re.fullmatch(FIELD_OR_PATTERN, text, re.DOTALL):
            raise FilterError(
                f"{text[:80]!r} is not the name of a header or a field.",
                'Write order_id, h:event-type, .customer.city, .items[].sku or ."odd key".',
            )
        if text.startswith("pattern("):
            return replace(Field.parse(text.removeprefix("pattern(")[:-1]), as_pattern=True)
        if text.startswith(("h:", "H:")):
            return Field.header(_plain(text[2:]))
        if text.startswith('"'):
            return Field(unquote(text), (unquote(text),))
        if text.startswith("."):
            return Field.json(_steps(text))
        return Field(text, _steps(f".{text}"))

    @property
    def plain(self) -> "Field":
        """The field itself, and not its pattern."""
        return Field(self.name, self.path)

    @property
    def paths(self) -> tuple[FieldPath, ...]:
        """The places where it may be. A bare `http.status` is a path, and also a key with a dot in it."""
        if self.path is None:
            return ()
        if self.name is None or self.path == (self.name,):
            return (self.path,)
        return (self.path, (self.name,))

    @property
    def label(self) -> str:
        """A column's heading: `event-type`, `customer.city`."""
        if self.as_pattern:
            return f"pattern({self.plain.label})"
        return self.name or str(self).removeprefix(".") or "."

    @property
    def last_key(self) -> str:
        """The innermost name: `city` of `.customer.city`."""
        return (path_keys(self.path) or [self.name or ""])[-1]

    def shortest(self) -> "Field":
        """Returns its bare name, if it has one that needs no quotes."""
        is_top_level = self.path is None or len(self.path) == 1
        is_keyword = self.label.lower() in ("and", "or", "not")
        if is_top_level and not is_keyword and re.fullmatch(r"\w[\w-]*", self.label):
            return Field.parse(self.label)
        return self

    def __str__(self) -> str:
        """Returns the name as a filter spells it."""
        if self.as_pattern:
            return f"pattern({self.plain})"
        if self.path is None:
            return f"h:{_spelled(self.name or '', _HEADER)}"
        if self.name is None:
            return "." + "".join(map(_spelled_step, self.path)).removeprefix(".")
        if len(self.path) > 1:
            return self.name
        return _spelled(self.name, _KEY)


def path_keys(path: FieldPath | None) -> list[str]:
    """Returns the keys in a path, without its steps into lists."""
    return [step for step in path or () if isinstance(step, str)]


def snake_case(name: str) -> str:
    """Returns `order_id` for `orderId`, `order.id` and `Order-Id`."""
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def quote(text: str) -> str:
    """Returns `text` in double quotes, on one line and safe for a terminal."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(map(_spelled_character, escaped)) + '"'


def _spelled_character(character: str) -> str:
    if printable(character) == character:
        return character
    return f"\\u{{{ord(character):x}}}"


def unquote(quoted: str) -> str:
    return _ESCAPE.sub(lambda escape: escape[1] or chr(int(escape[2], 16)), quoted[1:-1])


def _plain(name: str) -> str:
    if name.startswith('"'):
        return unquote(name)
    return name


def _steps(text: str) -> FieldPath:
    steps: list[PathStep] = []
    for key, index in re.findall(_STEP, text, re.DOTALL):
        if key or index.startswith('"'):
            steps.append(_plain(key or index))
        else:
            steps.append(int(index) if index else None)
    if len(steps) > MAX_STEPS:
        raise FilterError(f"The path has more than {MAX_STEPS} steps.")
    return tuple(steps)


def _spelled(name: str, bare: str) -> str:
    if re.fullmatch(bare, name):
        return name
    return quote(name)


def _spelled_step(step: PathStep) -> str:
    if isinstance(step, str):
        return f".{_spelled(step, _KEY)}"
    if step is None:
        return "[]"
    return f"[{step}]"
