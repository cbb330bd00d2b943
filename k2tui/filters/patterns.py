"""Compiles and runs users' regular expressions, so that none can hang a search or fill memory."""

import re
from collections.abc import Iterator
from functools import lru_cache
from time import process_time
from typing import TYPE_CHECKING

from k2tui.errors import FilterError, SearchError

if TYPE_CHECKING:
    import regex

MAX_REPEATS = 100_000
MAX_SECONDS = 2.0  # of processor time, for one expression on one block of about a megabyte

_SECONDS_PER_CHARACTER = 0.5e-6  # more is allowed for content that decompresses to a great deal
_PIECE = re.compile(
    r"""(?P<escape>\\(?:[pPN]\{[^}]*\}|[pP].|x..|u....|U.{8}|.))
    | (?P<set>\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\])
    | (?P<repeat>(?:[*+?]|\{(?P<least>[0-9]*)(?:,[0-9]*)?\})[?+]?)
    | (?P<open>\((?:\?(?:P?<\w+>|[:=!>]|<[=!]))?) | (?P<close>\)) | .""",
    re.VERBOSE | re.DOTALL,
)
# Flags, verbs, fuzzy matching and escapes with arguments change what the text around them means.
_NOT_UNDERSTOOD = re.compile(r"\((?:\*|\?(?![:=!>]|<[=!]|P?<\w+>))|\\[0-9gL]")


@lru_cache(maxsize=256)
def compiled(source: str) -> "regex.Pattern[str]":
    """Raises FilterError, at a position in `source`."""
    import regex

    if _unrolled_size(source) > MAX_REPEATS:
        raise FilterError(f"The regular expression repeats more than {MAX_REPEATS:,} times.", "Use + or *.")
    try:
        return regex.compile(source, regex.IGNORECASE if ignores_case(source) else 0)
    except regex.error as error:
        reason, position = vars(error)["msg"], vars(error)["pos"] or 0
        raise FilterError(f"Bad regular expression: {reason}.", position=min(position, len(source))) from None
    except Exception:  # noqa: BLE001 - on odd input the library raises nearly anything
        raise FilterError("Bad regular expression: it cannot be compiled.") from None


def ignores_case(source: str) -> bool:
    r"""The capitals in `\D`, `\p{Lu}` or `(?P<name>` are syntax, and do not count."""
    spelled = "".join(
        piece[0] for piece in _PIECE.finditer(source) if piece.lastgroup not in ("escape", "open")
    )
    return not any(map(str.isupper, re.sub(r"\\(?:[pPN]\{[^}]*\}|x..|u....|.)", "", spelled)))


def _unrolled_size(source: str) -> int:
    """The library writes `a{1000}` out a thousand times, and nested repeats multiply."""
    sizes, last = [0], 0
    for piece in _PIECE.finditer(source):
        if piece["open"]:
            sizes.append(0)
        elif piece["close"] and len(sizes) > 1:
            last = sizes.pop()
            sizes[-1] += last
        elif piece["repeat"]:
            times = max(int((piece["least"] or "").lstrip("0")[:9] or 1), 1)
            sizes[-1] += last * (times - 1)
            last *= times
        else:
            last = 1
            sizes[-1] += 1
    return sum(sizes)


def required_texts(source: str) -> list[str]:
    """Every match holds one of these, which are far quicker to look for. Empty if that cannot be said."""
    pieces = list(_PIECE.finditer(source))
    if _NOT_UNDERSTOOD.search(source) or any(piece[0] == "{" for piece in pieces):
        return []
    branches = "".join(_literal_characters(pieces)).split("\n")
    # Beyond ASCII, and for i, k and s, the library's idea of case is wider than a plain search's.
    breaks = r"[^ -hjl-rt-~]" if ignores_case(source) else r"\0"
    texts = [max(re.split(breaks, branch), key=len) for branch in branches]
    return texts if all(texts) else []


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


class TimedSearch:
    """Searches the texts of one block, within one allowance of time for them all."""

    def __init__(self, source: str) -> None:
        self._pattern = compiled(source)
        self._deadline = process_time() + MAX_SECONDS

    def __call__(self, text: str) -> bool:
        self._deadline += len(text) * _SECONDS_PER_CHARACTER
        try:
            left = self._deadline - process_time()
            if left > 0:
                return self._pattern.search(text, timeout=left) is not None
        except (TimeoutError, MemoryError):
            pass
        raise SearchError(
            f"The regular expression /{self._pattern.pattern[:60]}/ takes too long, and was stopped.",
            "Avoid a repeat inside a repeat, as in (a+)+, and a leading .* or .+",
        )
