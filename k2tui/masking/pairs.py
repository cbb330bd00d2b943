"""Finds names that are not joined to their values by a colon or an equals sign."""

import re
from collections.abc import Callable, Iterator

from k2tui.masking.batch import TextBatch

Name = tuple[int, bytes, bool]  # where its value starts, the name, and whether that value is JSON

# {"name": "password", "value": "x"}, in either order and with other members between, as OTLP and HAR have it.
_NAME_MEMBER = re.compile(rb'"(?:[nN]ame|[kK]ey)"\s*+:\s*+"([^"\0]{1,80}+)"')
_VALUE_AFTER = re.compile(
    rb'(?:\s*+,\s*+"\w++"\s*+:\s*+(?:"[^"\0]*+"|[\w.-]++)){0,6}?\s*+,\s*+"[vV]alue"\s*+:'
)
_MEMBER_BACKWARDS = re.compile(
    rb"""\s*+,\s*+ (?: "[^"\0]*+" | [\w.-]++ | \}(?:"[^"\0]*+"|[^"{}\0])*+\{ )
    \s*+ (?P<colon>:) \s*+ "(?P<key>\w++)" """,
    re.VERBOSE,
)
_JSON_PAIR = re.compile(rb'\[\s*+"([^"\0]{1,80}+)"\s*+,(?=\s*+"[^"\0]*+"\s*+\])')  # ["cookie", "x"]
_PYTHON_PAIR = re.compile(rb"""'(?:(?<=[(\[]')|(?<=[(\[]b'))([\w.-]{1,80}+)',(?= ?b?'[^'"\0]*+'[)\]])""")
_FLAG_IN_TEXT = re.compile(rb"--(?<![\w-]--)([a-z][\w-]{0,80}+) (?=[^\s-])")  # --password x
_FLAG_IN_LIST = re.compile(rb'"--([a-z][\w-]{0,80}+)"\s*+,(?=\s*+"[^-])')  # ["--password", "x"]
_FORM_PART = re.compile(rb'form-data; name="([^"\0]{1,80}+)"\r?\n\r?\n')
# For each, a short pattern without which it cannot match, and whether its value is JSON.
_PATTERNS = (
    (rb'\[\s*"', _JSON_PAIR, True),
    (b'"--', _FLAG_IN_LIST, True),
    (b"'", _PYTHON_PAIR, False),
    (b"--", _FLAG_IN_TEXT, False),
    (b"form-data", _FORM_PART, False),
)
_MOST_MEMBERS_BETWEEN = 6


def separate_names(batch: TextBatch, sample: bytes, matters: Callable[[bytes], bool]) -> Iterator[Name]:
    """Yields each such name that `matters`. `sample` is a far shorter text that has all the batch's signs."""
    for sign, pattern, is_json in _PATTERNS:
        if not re.search(sign, sample):
            continue
        for found in pattern.finditer(batch.plain):
            if matters(found[1]):
                yield found.end(), found[1], is_json
    if b'alue"' in sample:
        for found in _NAME_MEMBER.finditer(batch.plain):
            if matters(found[1]) and (position := _value_beside(batch, found)):
                yield position, found[1], True


def _value_beside(batch: TextBatch, name: re.Match[bytes]) -> int | None:
    """Returns where the value of the member `value` starts, in the object that has this name."""
    if after := _VALUE_AFTER.match(batch.plain, name.end()):
        return after.end()
    position = name.start()
    for _ in range(_MOST_MEMBERS_BETWEEN):
        member = batch.match_before(_MEMBER_BACKWARDS, position)
        if member is None:
            break
        if member["key"].lower() == b"eulav":
            return len(batch.plain) - member.start("colon")
        position = len(batch.plain) - member.end()
    return None
