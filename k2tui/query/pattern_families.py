"""Finds families: patterns that differ in one word only, which is then taken for a name.

`login by ann` and `login by bob` may become `login by <word>`. How many members that takes depends on
the word's place, since `order paid` and `order refunded` are different messages.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from k2tui.filters.templates import ANY_WORD, MASK, SEPARATORS, generalized, split_pattern

# The fewest members of a family, by what the word in which they differ seems to be.
_FEWEST_SEGMENTS = 100  # of a path. A site has many routes by design
FEWEST_WORDS = 20
_FEWEST_OBJECTS = 5  # after a preposition
_FEWEST_NAMES = 3  # after a noun such as `user`
_FEWEST_IDS = 2  # where a number or an id has been seen

_FEWEST_SHARED_WORDS = 3  # with fewer in common, a family takes FEWEST_WORDS
_MOST_OUTCOMES = 0.25  # the share of names that may look like outcomes, as `alfred` does

_NOUNS = frozenset(["user", "username", "account", "tenant", "customer", "host", "hostname"])
_PREPOSITIONS = frozenset(["for", "by", "from"])
_PREFIXED_ID = re.compile(r"(?:[^\W\d_]+[-_.])*<\*>")
_APPLICATION_ID = re.compile(r"(?:com|org|net)(?:\.[\w<*>-]+)*\.[a-z<][\w<*>-]*")
# A verb, a constant, an error or an absence says what happened, so it is no name.
_OUTCOME = re.compile(
    r"""[A-Za-z]{3,}(?:ed|ing)|[A-Z_]{2,}|\w*(?:Error|Exception)
    |(?i:login|logout|error|failure|success|timeout|ok|true|false|on|off|up|down
        |no|not|none|null|nil|nan|unknown|never|empty|invalid|all)""",
    re.VERBOSE,
)

Parts = tuple[str, ...]  # of a pattern: words at the even places, and separators at the odd ones


class PatternFamily(NamedTuple):
    pattern: str  # with ANY_WORD. As a filter, it selects exactly the members
    members: list[str]


def pattern_families(patterns: Collection[str]) -> list[PatternFamily]:
    """Returns families that share no member. Where two would, the larger one is kept."""
    by_separators: dict[Parts, list[Parts]] = defaultdict(list)
    for pattern in patterns:
        parts = tuple(split_pattern(pattern))
        if len(parts) > 1:
            by_separators[parts[1::2]].append(parts)

    candidates = []
    for alike in by_separators.values():
        for place, members in _differing_in_one_word(alike, range(0, len(alike[0]), 2)):
            if len(members) >= _fewest_members(members, place):
                candidates.append(_family(members, place))
    candidates.sort(key=lambda family: (-len(family.members), family.pattern))

    families = []
    taken: set[str] = set()
    for family in candidates:
        # A filter would read a pattern that is not fully masked as a request for less masking.
        if taken.isdisjoint(family.members) and generalized(family.pattern) == family.pattern:
            taken.update(family.members)
            families.append(family)
    return families


@lru_cache(maxsize=8)
def family_finder(families: tuple[str, ...]) -> Callable[[str], str | None]:
    """Returns a function from a pattern to the one of `families` that it is a member of, if any."""
    regex = re.compile("|".join(map(_family_regex, families)))

    def family_of(pattern: str) -> str | None:
        found = regex.fullmatch(pattern)
        if found and found.lastindex:
            return families[found.lastindex - 1]
        return None

    return family_of


def may_overlap(family: str, other: str) -> bool:
    """Whether some pattern would be a member of both."""
    parts, other_parts = split_pattern(family), split_pattern(other)
    if len(parts) != len(other_parts):
        return False
    return all(a == b or ANY_WORD in (a, b) for a, b in zip(parts, other_parts, strict=True))


def _family_regex(family: str) -> str:
    before, _, after = family.partition(ANY_WORD)
    repeat = "+"
    if not before or not after:  # `split_pattern` gives an empty word only at an end
        repeat = "*"
    return f"{re.escape(before)}([^{re.escape(SEPARATORS)}]{repeat}){re.escape(after)}"


def _differing_in_one_word(patterns: list[Parts], places: range) -> Iterator[tuple[int, list[Parts]]]:
    """Yields each place with the patterns that differ only there. They all agree outside `places`.

    Patterns that differ in one half of the places must agree in the other, so most are ruled out at once.
    """
    if len(patterns) < _FEWEST_IDS:
        return
    if len(places) == 1:
        yield places[0], patterns
        return
    left, right = places[: len(places) // 2], places[len(places) // 2 :]
    for same, different in ((left, right), (right, left)):
        agreeing: dict[Parts, list[Parts]] = defaultdict(list)
        for parts in patterns:
            agreeing[parts[same[0] : same[-1] + 1]].append(parts)
        for group in agreeing.values():
            if len(group) >= _FEWEST_IDS:
                yield from _differing_in_one_word(group, different)


def _fewest_members(members: Sequence[Parts], place: int) -> int:
    before, after = members[0][:place], members[0][place + 1 :]
    if before and before[-1].endswith("/"):
        return _FEWEST_SEGMENTS
    words = [parts[place] for parts in members]
    shared_words = sum(map(str.isalpha, before + after))
    if shared_words < _FEWEST_SHARED_WORDS:
        return FEWEST_WORDS
    if all(map(_PREFIXED_ID.fullmatch, words)):
        return _FEWEST_IDS
    if all(map(_APPLICATION_ID.fullmatch, words)):
        return _FEWEST_NAMES
    outcomes = sum(1 for word in words if not word or _OUTCOME.fullmatch(word))
    if MASK in words and not outcomes:
        return _FEWEST_IDS
    if not before or outcomes > _MOST_OUTCOMES * len(words):
        return FEWEST_WORDS
    previous_word = before[-2].lower()
    if previous_word in _NOUNS:
        return _FEWEST_NAMES
    if previous_word in _PREPOSITIONS:
        return _FEWEST_OBJECTS
    return FEWEST_WORDS


def _family(members: Sequence[Parts], place: int) -> PatternFamily:
    parts = list(members[0])
    parts[place] = ANY_WORD
    return PatternFamily("".join(parts), sorted(map("".join, members)))
