"""Compiles and runs users' regular expressions, so that none can hang a search or fill memory."""

import re
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache, partial
from math import inf
from time import process_time
from typing import TYPE_CHECKING, TypeVar

from k2tui.background import in_thread, wait_unless_signalled
from k2tui.errors import FilterError, SearchError

if TYPE_CHECKING:
    import regex

MAX_SECONDS = 2.0  # of processor time, for one expression on one block of records
MAX_UNROLLED = 50_000  # characters, with the repeats written out

_SECONDS_PER_CHARACTER = 0.5e-6  # more is allowed for a large block
_SECONDS_WITH_STACK = 0.15  # on one text, for an expression that takes memory as fast as it takes time
_LONG_TEXT = 1_000_000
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


_Found = TypeVar("_Found")


class TimedSearch:
    """Searches many texts within one allowance of processor time, and then raises SearchError."""

    def __init__(self, source: str, seconds: float | None = None) -> None:
        self._source = source
        self._pattern = compiled(source)
        self._deadline = process_time() + (seconds or MAX_SECONDS)
        # The library's stack grows with each repeat of a group, and only a timeout can limit it.
        if re.search(r"(?:\)|\\[XR])[*+{]", source):
            self._longest = _SECONDS_WITH_STACK
        else:
            self._longest = inf

    def __call__(self, text: str) -> bool:
        return self._timed(self._pattern.search, text) is not None

    def named_groups(self, text: str) -> dict[str, str | None]:
        """Returns those of the first match, if there is one."""
        found = self._timed(self._pattern.search, text)
        if found:
            return found.groupdict()
        return {}

    def every_named_groups(self, text: str) -> list[dict[str, str | None]]:
        """Returns those of each match."""
        return [found.groupdict() for found in self._timed(self._matches, text)]

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [found.span() for found in self._timed(self._matches, text)]

    def _matches(self, text: str, timeout: float) -> "list[regex.Match[str]]":
        return list(self._pattern.finditer(text, timeout=timeout))

    def _timed(self, search: Callable[..., _Found], text: str) -> _Found:
        """The library's timeout is by the wall clock, so a search that was starved is run again."""
        self._deadline += len(text) * _SECONDS_PER_CHARACTER
        now = process_time()
        timeout = min(self._deadline - now, self._longest)
        fair_try = now + timeout / 2
        while now < fair_try:
            try:
                if len(text) > _LONG_TEXT:
                    # The library looks at its clock once in 256 passes over the text, which can take 10 s.
                    return wait_unless_signalled(in_thread(partial(search, text, timeout=timeout)), timeout)
                return search(text, timeout=timeout)
            except InterruptedError:
                raise SearchError("The search was interrupted.") from None
            except TimeoutError:
                now, timeout = process_time(), timeout * 2
            except MemoryError:
                break
        raise SearchError(
            f"The regular expression /{self._source[:60]}/ takes too long, and was stopped.",
            "Avoid a repeat inside a repeat, as in (a+)+, and do not start with a repeat, as in .* or \\w+",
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
    # A lone `{` is escaped, or the library would read the `{d}` in `/id={d}/` as fuzzy matching.
    plain = "".join(r"\{" if piece[0] == "{" else piece[0] for piece in pieces)
    try:
        return regex.compile(plain, regex.IGNORECASE if ignores_case(source) else 0, cache_pattern=False)
    except regex.error as error:
        reason, position = vars(error)["msg"], vars(error)["pos"] or 0
        raise FilterError(f"Bad regular expression: {reason}.", position=min(position, len(source))) from None
    except Exception:  # noqa: BLE001 - on odd input the library raises nearly anything
        raise FilterError("Bad regular expression: it cannot be compiled.") from None


def ignores_case(source: str) -> bool:
    r"""Whether it has no capital. Those in `\D`, `\p{Lu}` or `(?P<name>` are syntax, and do not count."""
    for piece in _PIECE.finditer(source):
        if piece["set"]:
            if not ignores_case(re.sub(r"[\[(]", "", piece[0])):
                return False
        elif piece[0].isupper() and not piece.lastgroup:
            return False
    return True


def group_names(source: str) -> list[str]:
    openings = [piece["open"] for piece in _PIECE.finditer(source) if piece["open"]]
    return re.findall(r"<(\w+)>", "".join(openings))


def with_alternative(source: str, names: Collection[str], alternative: str) -> str:
    """Returns an expression in which each of the named groups first tries `alternative`."""
    pieces = []
    for piece in _PIECE.finditer(source):
        pieces.append(piece[0])
        if piece["open"] and any(name in names for name in group_names(piece[0])):
            pieces.append(f"{alternative}|")
    return "".join(pieces)


def unrolled_size(source: str) -> int:
    """Returns its length in the library, where `a{9}` is written ten times and nested repeats multiply."""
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
    """Returns texts of which every match holds one, since they are far quicker to find. There may be none."""
    pieces = list(_PIECE.finditer(source))
    if any(piece["flags"] for piece in pieces):
        return []
    branches = "".join(_literal_characters(pieces)).split("\n")
    # A non-ASCII character may stand for a raw byte. Ignoring case, i, k and s also match non-ASCII ones.
    breaks = r"[^ -hjl-rt-~]" if ignores_case(source) else r"[^ -~]"
    texts = [max(re.split(breaks, branch), key=len) for branch in branches]
    if all(texts) and len(texts) <= _MOST_REQUIRED:
        return texts
    return []


def _literal_characters(pieces: list[re.Match[str]]) -> Iterator[str]:
    """Yields each piece's character if it must appear, a line feed for a top-level `|`, and else NUL."""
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
        elif re.fullmatch(r"\\[ -/:-@\[-`{-~]", text):  # escaped punctuation
            yield text[1]
        else:
            yield "\0"
