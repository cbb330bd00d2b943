"""Which names of headers, fields and parameters say that their values are secret."""

import re
from functools import lru_cache
from typing import NamedTuple

from k2tui.masking.pseudonyms import Secret


class NameRule(NamedTuple):
    kind: Secret
    value: re.Pattern[bytes]  # a value is masked only if it starts like this
    whole_object: bool = True  # False if, of an object, only a member such as `value` is the secret
    to_line_end: bool = False  # in text, the value may have spaces in it


_ANY = re.compile(rb"(?s:.)")
_NOT_A_COUNT = re.compile(rb"(?![0-9.]{1,7}\Z)(?s:.){6}")
_DIGITS = re.compile(rb"(?:[^0-9]*+[0-9]){5}")

CHOSEN_FIELD = NameRule(Secret.FIELD, _ANY)
_PASSWORD = NameRule(Secret.PASSWORD, _ANY)
_TOKEN = NameRule(Secret.TOKEN, _ANY)
_COOKIE = NameRule(Secret.TOKEN, _ANY, to_line_end=True)
# These names are also used for other things: `token: USDC`, `pass=3`, `PWD=/home`, `card: visa`.
_PERHAPS_TOKEN = NameRule(Secret.TOKEN, _NOT_A_COUNT, whole_object=False)
_TOKENS = _PERHAPS_TOKEN._replace(value=re.compile(rb"(?![0-9.]++\Z)(?s:.){6}"))  # or how many, as for an LLM
_PERHAPS_PASSWORD = NameRule(Secret.PASSWORD, re.compile(rb"(?!/)(?s:.){4}"), whole_object=False)
_CARD = NameRule(Secret.CARD, re.compile(rb"(?:[0-9][ +.-]?){12,19}0?\Z"), whole_object=False)
_PHONE = NameRule(Secret.PHONE, _DIGITS, whole_object=False)
_ACCOUNT = NameRule(Secret.IBAN, _DIGITS, whole_object=False)
_IDENTITY = NameRule(Secret.IDENTITY, _DIGITS, whole_object=False)

_KEYS = "api|access|secret|signing|encryption|auth|license|licence|master|account|subscription|session|app"
# Each pattern is matched against the end of a name in snake case. `_?` lets words be run together.
_RULES = [
    (r"idempotency_?token|(?:^|_)(?:has|is|use|uses|require|requires|allow|num|max|total)_\w+", None),
    (r"pass_?(?:word|wd|phrase|code)|_(?:cvv|cvc|otp|totp)|security_?(?:code|answer)", _PASSWORD),
    (r"_(?:pass|pwd|pw|pin)|(?:recovery|backup|verification|mfa|otp)_?code|mnemonic", _PERHAPS_PASSWORD),
    (r"private_?key(?:_pem)?", NameRule(Secret.PRIVATE_KEY, _ANY)),
    (r"cookie", _COOKIE),
    (rf"secret|credential|(?:{_KEYS})_?key|(?:access|refresh|auth|api|bearer|session)_?token", _TOKEN),
    (r"_tokens", _TOKENS),
    (r"token|authori[sz]ation|signature|assertion|sess(?:ion)?_?key|phpsessid|jsessionid", _PERHAPS_TOKEN),
    (r"_(?:auth|sig|hmac|jwt|bearer|csrf|xsrf)|auth(?:orization)?_?code|code_?verifier", _PERHAPS_TOKEN),
    (r"card(?:_?(?:number|num|no))?|_pan|_cc(?:_?(?:number|num))?", _CARD),
    (r"phone(?:_?(?:number|num|no))?|_(?:mobile(?:number)?|tel|fax|msisdn)|_cell_number", _PHONE),
    (r"_iban|bank_?account|(?:account|acct)_?(?:number|num|no)", _ACCOUNT),
    (r"_ssn|social_?security(?:_?number)?|passport(?:_?(?:number|no))?|(?:national|tax)_?id", _IDENTITY),
]
_COMPILED_RULES = [(re.compile(rf"(?:{pattern})s?\Z"), rule) for pattern, rule in _RULES]
# These last words say how a value is written, or which of several it is, and not what it is.
_QUALIFIERS = re.compile(
    r"(?:_(?:value|header|string|str|raw|plain|plaintext|text|hash|digest|hex|base|b|sha|v|e|encrypted"
    r"|number|num|no|nr|confirm|confirmation|old|new|current|home|work|list))+\Z"
)
_WORD_BREAK = re.compile(r"[\W_0-9]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SAYS_ORDINARY = re.compile(
    r"(?:_(?:id|ids|uid|ts|at|time|timestamp|ms|us|ns|seq|sequence|offset|amount|total|size|hash"
    r"|order|invoice|tracking|trace|span|serial|user))(?:_number|_no)?\Z"
)
_SAYS_CARD = re.compile(r"card|_(?:pan|cc|visa|amex)(?:_|\Z)")


@lru_cache(maxsize=10_000)
def rule_for(name: bytes) -> NameRule | None:
    """Returns how to mask the values under a name, or None if it does not say that they are secret."""
    words = _snake_case(name)
    for spelling in (words, _QUALIFIERS.sub("", words)):
        for pattern, rule in _COMPILED_RULES:
            if pattern.search(spelling):
                return rule
    return None


def says_ordinary_number(name: bytes) -> bool:
    """Whether the name is that of an id, a time or an amount."""
    return _SAYS_ORDINARY.search(_snake_case(name)) is not None


def says_card(name: bytes) -> bool:
    return _SAYS_CARD.search(_snake_case(name)) is not None and not says_ordinary_number(name)


def _snake_case(name: bytes) -> str:
    """Returns `_api_key` for `apiKey`, `API-Key` or `api.key2`. Every word has a `_` before it."""
    words = _WORD_BREAK.split(name.decode(errors="replace"))
    return "".join(f"_{word.lower()}" for word in words if word)
