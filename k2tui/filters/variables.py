"""Finds the variable parts of one word of a message, and puts MASK in their place.

There are two steps. `mask_numbers` takes what has a digit or looks like an id. `mask_names` takes the
result, and masks names that vary: hosts, users and files. Neither adds or removes a space.
"""

import re
from collections.abc import Callable

MASK = "<*>"
ANY_WORD = "<word>"  # in a filter's pattern, it stands for whichever word is in that place
MONTH = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"

_FEWEST_CAPITALS = 0.3  # the share in a random id. A ClassName has far fewer

# In these scripts a number touches the text beside it: Thai, Lao, Burmese, Khmer, Japanese, Chinese, Korean.
_UNSPACED_TEXT = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uff66-\uff9f]+)"
)

_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_VARIABLE = re.compile(
    rf"""(?<![^\W_])(?:
      (?P<version>(?<=/)v[0-9]{{1,2}}(?=/|\Z))
    | {_UUID.pattern}
    | (?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)+                        # an email address
    | (?:[0-9a-fA-F]{{0,4}}+:){{2,7}}[0-9a-fA-F]{{1,4}}(?![^\W_])        # IPv6, or a MAC address
    | [0-9]++[/-](?:{MONTH})[/-][0-9]++
    | [^\W_0-9]*+[0-9][^\W_]*+                                           # any word with a digit
    | [a-f]{{6,}}+(?![^\W_])                                             # hex that happens to have none
    | (?P<letters>[a-zA-Z]{{10,}}+)
    )""",
    re.VERBOSE,
)
_QUERY_VALUE = re.compile(r"(?<=[?&])([^=&?]++=)[^&\"']*+")
_JOINED_MASKS = re.compile(r"(?:(?<![\w>])[-+])?<\*>(?:[-.:,+_]<\*>)*+")

# Endings that are more often a file's or a field's are left out, such as .py, .rs, .sh and .id.
_DOMAIN_ENDING = re.compile(
    r"""\.(?:com|net|org|edu|gov|mil|info|biz|io|co|ai|dev|app|cloud|xyz|tv|me|arpa|example
    |asia|mobi|online|site|tech|internal|local|localdomain|lan|corp|svc
    |ar|at|au|be|br|ca|ch|cl|cn|cz|de|dk|es|eu|fi|fr|gr|hk|hu|ie|il|in|ir|it|jp|kr|mx|my|nl|no|nz|ph|pl|pt
    |ro|ru|se|sg|th|tr|tw|ua|uk|us|vn|za)\Z""",
    re.VERBOSE,
)
_COMPOUND_NAME = re.compile(r"(?:\w|<\*>)(?:[-.~]*+(?:\w|<\*>))*+")
_SIGN_AFTER_PREFIX = re.compile(r"(?<=_)-(?=<\*>)")
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<key>(?:r?user(?:_?name)?|login|r?host(?:_?name)?)=["']?)(?:[\w.@-]|<\*>)++""",
    re.IGNORECASE,
)
# Only folders of an operating system start a file's path, since any other path may be a site's route.
_FILE_PATH = re.compile(
    r"""(?<![\w/>.-])(?:
      /(?:bin|etc|home|lib|mnt|opt|proc|run|sbin|srv|sys|tmp|usr|var
         |Applications|Library|System|Users|Volumes|private)/
    | [A-Za-z]:\\
    )(?:\.*+(?:[\w/\\@+~$-]|<\*>))++""",
    re.VERBOSE,
)
_EMPTY_VALUE = re.compile(r"""(?<![^=:])(?:\(\)|\[\]|""|'')(?=[,;.]?\Z)""")


def mask_numbers(word: str) -> str:
    """Returns `ord_<*>` for `ord_8f2k`, and `<*>` for `10.0.0.7:443`."""
    if word.isascii() and word.isalnum():  # the commonest new words, which need no search
        if not word.isalpha():
            return MASK
        if word.islower() and word.strip("abcdef"):
            return word
    if _UUID.fullmatch(word):
        return MASK
    if "?" in word:
        word = _QUERY_VALUE.sub(rf"\1{MASK}", word)
    word = word.replace(ANY_WORD, MASK)  # or else the pattern, as a filter, would match other words too
    return _outside_unspaced_text(_mask_numbers, word)


def mask_names(word: str) -> str:
    """Returns `<*>` for `db-<*>.example.com:<*>`. A second call changes nothing more."""
    while True:
        masked = _outside_unspaced_text(_mask_names, word)
        if masked == word:
            return word
        word = masked


def _outside_unspaced_text(mask: Callable[[str], str], word: str) -> str:
    if word.isascii():
        return mask(word)
    pieces = _UNSPACED_TEXT.split(word)
    pieces[::2] = map(mask, pieces[::2])
    return "".join(pieces)


def _mask_numbers(text: str) -> str:
    text = _VARIABLE.sub(_variable_replacement, text)
    if text != MASK and MASK in text:
        text = _JOINED_MASKS.sub(MASK, text)
    return text


def _variable_replacement(found: re.Match[str]) -> str:
    letters = found["letters"]
    if not letters:
        return found["version"] or MASK
    capitals = sum(map(str.isupper, letters[1:]))
    if capitals / len(letters) >= _FEWEST_CAPITALS and not letters.isupper():
        return MASK
    return letters


def _mask_names(text: str) -> str:
    text = _FILE_PATH.sub(MASK, text)
    text = _NAMED_VALUE.sub(_value_replacement, text)
    text = _SIGN_AFTER_PREFIX.sub("", text)
    text = _COMPOUND_NAME.sub(_compound_replacement, text)
    text = _EMPTY_VALUE.sub(_empty_replacement, text)
    return _JOINED_MASKS.sub(MASK, text)


def _value_replacement(found: re.Match[str]) -> str:
    return found["key"] + MASK


def _compound_replacement(found: re.Match[str]) -> str:
    """Masks a host, and a generated name, which has numbers in several places: `task_<*>_m_<*>`."""
    name = found[0]
    if name.count(MASK) > 1 or _DOMAIN_ENDING.search(name):
        return MASK
    return name


def _empty_replacement(found: re.Match[str]) -> str:
    brackets = found[0]
    return brackets[0] + MASK + brackets[1]
