"""Reads and compiles users' regular expressions: their case, their size and the text that they require."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

from k2tui.errors import FilterError

if TYPE_CHECKING:
    import regex

_MOST_REQUIRED = 20
_PROPERTY = r"[\w &.:=/^-]{0,80}"
_PIECE = re.compile(
    rf"""(?P<escape>\\(?:[pPN]\{{{_PROPERTY}\}}|[pP]\w|x\w\w|u\w{{4}}|U\w{{8}}|g<\w+>|[0-9]+|.))
    | (?P<set>\[\^?\]?(?:\[:{_PROPERTY}?:\]|\\.|[^\]\\])*+\]?)
    | (?P<repeat>(?:[*+?]|\{{(?=[0-9,])(?P<least>[0-9]*+)(?:,[0-9]*+)?\}})[?+]?)
    | (?P<open>\((?:\?(?:P?<\w+>|P=\w+|[:=!>]|<[=!]|(?P<flags>[aims-]+)(?::|(?=\))))|(?![?*])))
    | (?P<close>\)) | (?P<unsupported>\() | .""",
    re.VERBOSE | re.DOTALL,
)


@lru_cache(maxsize=32)
def compiled(source: str) -> "regex.Pattern[str]":
    """Raises FilterError, at a position in `source`. It takes memory in step with `unrolled_size`."""
    import regex

    pieces = list(_PIECE.finditer(source))
    for piece in pieces:
        if piece["unsupported"]:  # with recursion or comments, nothing could be said of its size
            raise FilterError(
                "Bad regular expression: this kind of group is not supported.",
                "There are (?:…), (?P<name>…), look-ahead, look-behind and the flags a, i, m and s.",
                position=piece.start(),
            )
    # The library would take the `{d}` in `/id={d}/` as leave to match roughly.
    plain = "".join(r"\{" if piece[0] == "{" else piece[0] for piece in pieces)
    try:
        return regex.compile(plain, regex.IGNORECASE if ignores_case(source) else 0, cache_pattern=False)
    except regex.error as error:
        reason, position = vars(error)["msg"], vars(error)["pos"] or 0
        raise FilterError(f"Bad regular expression: {reason}.", position=min(position, len(source))) from None
    except Exception:  # noqa: BLE001 - on odd input the library raises nearly anything
        raise FilterError("Bad regular expression: it cannot be compiled.") from None


def ignores_case(source: str) -> bool:
    r"""The capitals in `\D`, `\p{Lu}` or `(?P<name>` are syntax, and do not count."""
    for piece in _PIECE.finditer(source):
        if piece["set"]:
            if not ignores_case(re.sub(r"[\[(]", "", piece[0])):
                return False
        elif piece[0].isupper() and not piece.lastgroup:
            return False
    return True


def unrolled_size(source: str) -> int:
    """The library writes `a{9}` out ten times and `a+` twice, and nested repeats multiply."""
    sizes, last = [0], 0
    for piece in _PIECE.finditer(source):
        if piece["open"]:
            sizes.append(0)
        elif piece["close"] and len(sizes) > 1:
            last = sizes.pop() + 1
            sizes[-1] += last
        elif piece["repeat"]:
            copies = int((piece["least"] or "").lstrip("0")[:9] or piece[0].startswith("+"))
            sizes[-1] += last * copies
            last *= copies + 1
        else:
            last = len(piece[0])
            sizes[-1] += last
    return sum(sizes)


def required_texts(source: str) -> list[str]:
    """Every match holds one of these, which are far quicker to look for. Empty if that cannot be said."""
    pieces = list(_PIECE.finditer(source))
    if any(piece["flags"] for piece in pieces):
        return []
    branches = "".join(_literal_characters(pieces)).split("\n")
    # Beyond ASCII a character may stand for a byte. For i, k and s the library knows of further cases.
    breaks = r"[^ -hjl-rt-~]" if ignores_case(source) else r"[^ -~]"
    texts = [max(re.split(breaks, branch), key=len) for branch in branches]
    return texts if all(texts) and len(texts) <= _MOST_REQUIRED else []


def _literal_characters(pieces: list[re.Match[str]]) -> Iterator[str]:
    """For each piece its character if that must appear, a line feed for a top-level `|`, or else NUL."""
    depth = 0
    for piece, following in zip(pieces, [*pieces[1:], None], strict=False):
        text = piece[0]
        depth += bool(piece["open"]) - bool(piece["close"])
        if depth or (following and following["repeat"]):
            yield "\0"
        elif text == "|":
            yield "\n"
        elif piece.lastgroup is None and text not in ".^$\n":
            yield text
        else:
            yield text[1] if re.fullmatch(r"\\[ -/:-@\[-`{-~]", text) else "\0"
