"""Finds values by their form: e-mail addresses, IBANs, JWTs, private keys, tokens and passwords in URLs.

Each search starts from a literal, because a regular expression that does not is many times slower.
"""

import re
from base64 import b64decode
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from k2tui.masking.batch import TextBatch
from k2tui.masking.pseudonyms import PSEUDONYM, Secret

Found = tuple[int, int, Secret, bytes]  # the start and end of a value, its kind, and the value itself

_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rb'(?:[^"\0\x01-]++|-(?!----))*+(?:-----END [A-Z0-9 ]++-----)?'
)
_JWT = re.compile(rb"eyJ(?<![A-Za-z0-9]eyJ)[\w-]{8,}+((?:\.[\w-]*+){2}(?:\.[\w-]++){0,2})?")
_BEARER = re.compile(
    rb"earer(?<=[bB]earer)[ +]++((?=[\w.~+/-]{20}|[a-zA-Z_.-]*+[0-9])[\w.~+/-]{7,}[\w~+/-]=*+)"
)
_BASIC = re.compile(rb"Basic ((?:[A-Za-z0-9+/]{4})++(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)(?![\w+/])")
_USER_AND_PASSWORD = re.compile(rb"[!-9;-~]*+:[ -~]*+")
_URL_PASSWORD = re.compile(rb'://[^\s:/"\0\x01]{0,200}+:(?![0-9]++[?#,])([^\s/"\0\x01]{1,500})@')
_CURL_PASSWORD = re.compile(
    rb"""curl(?=\s)[^\0\n]{0,500}?\s(?:-u ?|--user[ =])["']?[^\s:"\0]{0,200}+:([^\s"'\0\x01]{1,500}+)"""
)
# Elsewhere, and with a shorter value, `key` usually names a row or a file.
_KEY_PARAMETER = re.compile(rb"key=(?<=[?&]key=)(?=[a-zA-Z_-]*+[0-9])([\w-]{16,}+)(?![./%])")
_TOKEN_PREFIXES = [
    rb"[sr]k_(?:live|test)_\w{10,}|whsec_[\w+/]{16,}",  # Stripe
    rb"gh[pousr]_\w{20,}|github_pat_\w{20,}|gl(?:pat|rt|dt)-[\w-]{16,}",  # GitHub and GitLab
    rb"xox[abeprs]-[\w-]{10,}|xapp-[\w-]{10,}|(?<=/services/)T[A-Z0-9]++/B[A-Z0-9]++/\w{20,}",  # Slack
    rb"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",  # AWS
    rb"AIza[\w-]{30,}|GOCSPX-[\w-]{20,}",  # Google
    rb"sk-(?=[a-z_-]{0,30}+[A-Z0-9])[\w-]{20,}|hf_[A-Za-z0-9]{30,}",  # OpenAI, Anthropic and Hugging Face
    rb"cf(?:k|ut|at)_\w{30,}|do[opr]_v1_\w{30,}",  # Cloudflare and DigitalOcean
    rb"shp(?:at|ca|pa|ss)_\w{20,}",  # Shopify
    rb"npm_[A-Za-z0-9]{30,}|pypi-[\w-]{50,}",
]
_TOKEN = re.compile(rb"(?<![A-Za-z0-9])(?:%b)" % b"|".join(_TOKEN_PREFIXES))
_DOTTED_TOKEN = re.compile(rb"\.(?:(?<=\bSG\.)[\w-]{16,}+\.|(?<=\bya29\.))[\w-]{20,}+")  # SendGrid and Google

_LABEL = rb"[a-zA-Z0-9\x80-\xbf\xc3-\xdf-]++"
_DOMAIN = re.compile(rb"@(?!masked\.example\b|[0-9]++\.[0-9])(?:%b\.){1,10}[a-zA-Z]{2,24}+(?![0-9])" % _LABEL)
_PERCENT, _AT, _DOT = b"%@."  # `in` finds a number many times faster than it finds bytes
_NOT_DOMAINS = (b".png", b".jpg", b".jpeg", b".gif", b".svg", b".webp", b".js", b".service", b".socket")
# Letters of two bytes may be mixed with ASCII. Wider ones count only alone, as prose in them has no spaces.
_MAILBOX_BACKWARDS = re.compile(
    rb"(?:[\w.+%-]++|[\x80-\xbf][\xc3-\xdf]|(?<=\w)'(?=[a-zA-Z]))++|[\x80-\xff]++"
)
_EMAIL = re.compile(rb"[\w.+%'\x80-\xff-]++" + _DOMAIN.pattern)

_IBAN_SHAPE = re.compile(rb"AA00(?<![\w-]AA00)(?:[A0]{11,30}+|(?: [A0]{4}){2,7}+(?: [A0]{1,3})?)")
# Unless it is in groups, only the bank's code may have letters. Otherwise hexadecimal ids would pass.
_LOWER_CASE_IBAN_SHAPE = re.compile(
    rb"aa00(?<![\w-]aa00)(?:(?:aaaa|a)?0{10,29}+|(?: [a0]{4}){2,7}+(?: [a0]{1,3})?)"
)
_IBAN_LENGTHS = {
    15: b"NO",
    16: b"BE",
    18: b"DK FI FK FO GL NL SD",
    19: b"MK SI",
    20: b"AT BA EE KZ LT LU MN XK",
    21: b"CH HR LI LV",
    22: b"BG BH CR DE GB GE IE ME RS VA",
    23: b"AE GI IL IQ OM SO TL",
    24: b"AD CZ ES MD PK RO SA SE SK TN VG",
    25: b"LY PT ST",
    26: b"IS TR",
    27: b"BI DJ FR GR IT MC MR SM",
    28: b"AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: b"BR EG PS QA UA",
    30: b"JO KW MU YE",
    31: b"MT SC",
    32: b"LC",
    33: b"RU",
}
_IBAN_LENGTH = {country: size for size, countries in _IBAN_LENGTHS.items() for country in countries.split()}


def find_forms(batch: TextBatch, long_words: list[tuple[int, int]]) -> list[Found]:
    plain = batch.plain
    found = [*_tokens(plain, long_words), *_tokens_after_schemes(plain)]
    if b"K" in plain:
        found += [(*key.span(), Secret.PRIVATE_KEY, key[0]) for key in _PRIVATE_KEY.finditer(plain)]
    if b"@" in plain:
        passwords = list(_url_passwords(plain))
        found += passwords
        found += _emails(batch, {end for _, end, _, _ in passwords})
    found += [(*key.span(1), Secret.TOKEN, key[1]) for key in _KEY_PARAMETER.finditer(plain)]
    found += _curl_passwords(plain)
    found += _ibans(batch, _IBAN_SHAPE)
    found += _ibans(batch, _LOWER_CASE_IBAN_SHAPE)
    return found


def form_of(value: bytes) -> Secret | None:
    """Returns the kind of a whole value, so that it has one pseudonym under whichever name it is found."""
    if _AT in value and _EMAIL.fullmatch(value):
        return Secret.EMAIL
    if _TOKEN.fullmatch(value) or (_DOT in value and _JWT.fullmatch(value)):
        return Secret.TOKEN
    if _PRIVATE_KEY.match(value):
        return Secret.PRIVATE_KEY
    return None


def _tokens(plain: bytes, long_words: list[tuple[int, int]]) -> Iterator[Found]:
    for start, end in long_words:
        for token in _TOKEN.finditer(plain, start, end):
            yield *token.span(), Secret.TOKEN, token[0]
    if b"J" in plain:
        for token in _JWT.finditer(plain):
            if token[1]:  # the pattern also takes a start with no dots, so as not to read it again
                yield *token.span(), Secret.TOKEN, token[0]
    for token in _DOTTED_TOKEN.finditer(plain):
        prefix = b"ya29"  # the match starts after the token's prefix
        if plain.endswith(b"SG", 0, token.start()):
            prefix = b"SG"
        start = token.start() - len(prefix)
        yield start, token.end(), Secret.TOKEN, plain[start : token.end()]


def _tokens_after_schemes(plain: bytes) -> Iterator[Found]:
    kind = Secret.TOKEN
    for token in _BEARER.finditer(plain):
        yield token.start(1), token.end(), kind, token[1]
    for token in _BASIC.finditer(plain):
        if _USER_AND_PASSWORD.fullmatch(b64decode(token[1])):
            yield *token.span(1), Secret.TOKEN, token[1]


def _url_passwords(plain: bytes) -> Iterator[Found]:
    for url in _URL_PASSWORD.finditer(plain):
        if not PSEUDONYM.fullmatch(url[1]):
            yield *url.span(1), Secret.PASSWORD, unquote_to_bytes(url[1])


def _curl_passwords(plain: bytes) -> Iterator[Found]:
    for command in _CURL_PASSWORD.finditer(plain):
        if not PSEUDONYM.fullmatch(command[1]):
            yield *command.span(1), Secret.PASSWORD, command[1]


def _emails(batch: TextBatch, password_ends: set[int]) -> Iterator[Found]:
    plain, backwards, size = batch.plain, batch.backwards, len(batch.plain)
    kind = Secret.EMAIL
    for domain in _DOMAIN.finditer(plain):
        at, end = domain.span()
        mailbox = _MAILBOX_BACKWARDS.match(backwards, size - at)
        if mailbox and at not in password_ends:
            start = size - mailbox.end()
            address = plain[start:end]
            if address.endswith(_NOT_DOMAINS):
                continue
            if _PERCENT in address:
                address = unquote_to_bytes(address)
            yield start, end, kind, address


def _ibans(batch: TextBatch, shape_pattern: re.Pattern[bytes]) -> Iterator[Found]:
    for shape in shape_pattern.finditer(batch.shapes):
        start = shape.start()
        size = _IBAN_LENGTH.get(batch.plain[start : start + 2].upper())
        if size is None:
            continue
        end = start + size
        if b" " in shape[0]:
            end += (size - 1) // 4  # the spaces between groups of four
        iban = batch.plain[start:end].replace(b" ", b"")
        if end <= shape.end() and not batch.plain[end : end + 1].isalnum() and _has_iban_checksum(iban):
            yield start, end, Secret.IBAN, iban


def _has_iban_checksum(iban: bytes) -> bool:
    digits = "".join(str(int(character, 36)) for character in (iban[4:] + iban[:4]).decode())
    return int(digits) % 97 == 1
