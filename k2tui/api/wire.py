"""K2's replies: their shapes, how to read them whole or from their first bytes, and their errors."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from k2tui import errors
from k2tui.api.retry import RATE_PERIOD_S
from k2tui.model import Permission, Record, SentRecord
from k2tui.printable import printable

T = TypeVar("T")
AnyBatch = TypeVar("AnyBatch", "LeasedBatch", "SentBatch")

HEAD_BYTES = 16_384
TOKENS_PAGE = "https://dash.cloudflare.com/?to=/:account/api-tokens"

_BAD_REPLY_ADVICE = "Check the endpoint, and any proxy on the way. If both are right, please report this."
_FIRST_RECORD = re.compile(rb'"records"\s*:\s*\[\s*\{')
_TIMESTAMP = re.compile(rb'"timestamp_ms"\s*:\s*-?[0-9]+(?=\s*[,}])')
_LONGEST_MESSAGE = 500
_RATE_LIMITED = 971
_RETRYABLE = {10211, 10214, 10216, 10217}
_DENIED = {6003, 9106, 9109, 10000, 10208, 10209, 10210}
_CONTROL_PLANE = (Permission.CONFIG_READ, Permission.CONFIG_WRITE, Permission.ANALYTICS)
_TRY_LATER = "K2 is having trouble. Try again in a moment."
_KNOWN: dict[int | None, tuple[type[errors.K2Error], str]] = {
    _RATE_LIMITED: (errors.RateLimited, "Send fewer requests, and try again in a moment."),
    10200: (errors.StreamNotFound, "Check the stream and the account: `k2tui streams ls` lists the streams."),
    10201: (errors.NameTaken, "Choose another name, or delete the one that exists."),
    10204: (errors.K2Error, "Check the values that were given."),
    10205: (errors.K2Error, "Check that no proxy on the way changes the request's Content-Type."),
    10206: (errors.K2Error, "Send fewer records at a time: a request holds 5,000,000 bytes."),
    10207: (errors.K2Error, "Make the record smaller: content and headers may total 1,000,000 bytes."),
    **dict.fromkeys((10211, 10212, 10213, 10214, 10217), (errors.K2Error, _TRY_LATER)),
    10215: (errors.SubscriptionNotFound, "It may have been deleted: `k2tui subs ls` lists the others."),
    10216: (errors.K2Error, "All 128 leases are taken. Use fewer workers, or wait for them to finish."),
    10218: (errors.LeaseLost, "The batch will be delivered again. Ask for a new one."),
    10219: (errors.TooManySubscriptions, "Free some of its 100 places with `k2tui subs prune`."),
}

BatchId = Annotated[str, Meta(min_length=1, max_length=1024)]


class Paging(Struct, frozen=True):
    total_count: int | None = None


class Envelope(Struct, Generic[T], frozen=True):
    result: T
    result_info: Paging | None = None


class _Done(Struct):
    success: bool

    def __post_init__(self) -> None:
        if not self.success:
            raise ValueError("it reports a failure, but no K2 error")


class LeasedBatch(Struct, frozen=True):
    """Records leased to one worker. `id` is None when there was nothing to read."""

    id: BatchId | None = msgspec.field(name="batch_id")
    records: list[Record]
    leased_until_ms: int | None = None


class SentBatch(Struct, frozen=True):
    """A batch whose records' headers are still JSON."""

    id: BatchId | None = msgspec.field(name="batch_id")
    records: list[SentRecord]
    leased_until_ms: int | None = None


class Head(Struct, frozen=True):
    """What the first bytes of a batch's reply hold. A field is None if its key comes later in the JSON."""

    batch_id: str | None = None
    leased_until_ms: int | None = None
    first_ms: int | None = None
    fingerprint: int = 0  # the same for two batches that open with the same bytes


class _FirstRecord(Struct):
    timestamp_ms: int | None = None


class _Opening(Struct):
    records: tuple[_FirstRecord]
    batch_id: BatchId | None = None
    leased_until_ms: int | None = None


DONE = msgspec.json.Decoder(_Done)
_BATCH = msgspec.json.Decoder(Envelope[LeasedBatch])
_SENT_BATCH = msgspec.json.Decoder(Envelope[SentBatch])
_OPENING = msgspec.json.Decoder(Envelope[_Opening])


def bad_reply(cause: str) -> errors.BadReply:
    return errors.BadReply(f"The reply is not what K2 documents: {cause}.", _BAD_REPLY_ADVICE)


def cut_short() -> errors.Unreachable:
    return errors.Unreachable("The reply was cut short.", "Check the network, and try again.")


def decode(body: bytes | bytearray, decoder: msgspec.json.Decoder[T]) -> T:
    try:
        return decoder.decode(body)
    except RecursionError:
        raise bad_reply("its JSON is nested too deeply") from None
    except (ValueError, msgspec.DecodeError) as error:
        opening = body[:64].lstrip()[:1]
        if opening == b"{" and "truncated" in str(error):
            raise cut_short() from None
        if opening == b"<":
            raise bad_reply("it is an HTML page") from None
        if not opening:
            raise bad_reply("it is empty") from None
        raise bad_reply(str(error)) from None


def decode_batch(body: bytes | bytearray) -> LeasedBatch:
    return _require_id(decode(body, _BATCH).result)


def decode_sent_batch(body: bytes | bytearray) -> SentBatch:
    return _require_id(decode(body, _SENT_BATCH).result)


def _require_id(batch: AnyBatch) -> AnyBatch:
    if batch.records and batch.id is None:
        raise bad_reply("it has records but no batch id")
    return batch


def read_head(start: bytes | bytearray) -> Head | None:
    """Returns what the first bytes of a reply say, or None unless they show that a batch was granted."""
    opened = _FIRST_RECORD.search(start, 0, HEAD_BYTES)
    if not opened:
        return None
    stamp = _TIMESTAMP.search(start, opened.end(), HEAD_BYTES)
    if stamp and (opening := _opening(start[: stamp.end()])):
        fingerprint = hash(bytes(start[opened.end() : opened.end() + 512]))
        return Head(opening.batch_id, opening.leased_until_ms, opening.records[0].timestamp_ms, fingerprint)
    if _opening(start[: opened.end()]):
        return Head()
    return None


def _opening(start: bytes | bytearray) -> _Opening | None:
    """Parses `start` with its brackets closed. Returns None unless it ends inside the first record."""
    try:
        return _OPENING.decode(start + b"}]}}").result
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None


class _ErrorBody(Struct):
    code: int | None = None
    message: str = ""
    retryable: bool | None = None


class _Failure(Struct):
    success: bool | None = None
    errors: list[_ErrorBody] | None = None
    error: _ErrorBody | None = None  # only produce uses this field


def refusal(
    status: int,
    headers: Mapping[str, str],
    body: bytes | bytearray,
    permission: Permission,
    mask: Callable[[str], str],
) -> errors.ServiceError | None:
    """Returns the error that a reply stands for, or None if it reports none."""
    failure = _Failure()
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        failure = msgspec.json.decode(body, type=_Failure)
    if 200 <= status < 300 and failure.success is not False:
        return None
    if 300 <= status < 400:
        return bad_reply(f"it is a redirect (HTTP {status}), which k2tui does not follow with a token")
    reported = failure.error or next(iter(failure.errors or ()), None)
    error: errors.ServiceError
    if reported:
        words = server_words(reported.message, mask)
        error = _from_k2(status, reported, words, permission)
    elif status == 429 or status >= 500:
        error = errors.Unreachable(f"K2, or a proxy before it, answered HTTP {status}.", _TRY_LATER)
    else:
        return bad_reply(f"it is HTTP {status} with no K2 error in it")
    retry_after = headers.get("retry-after", "").strip()
    if retry_after.isdecimal() and len(retry_after) < 6:
        error.retry_after = int(retry_after)
    if isinstance(error, errors.RateLimited) and permission in _CONTROL_PLANE:
        if error.retry_after is None:
            error.retry_after = RATE_PERIOD_S
        error.advice = f"Cloudflare's API limit, which the dashboard shares, lifts in {error.retry_after} s."
    return error


def server_words(message: str, mask: Callable[[str], str]) -> str:
    """Returns a server's message in a form that is safe to show: short, printable and without the token."""
    return printable(mask(message)[:_LONGEST_MESSAGE])


def _from_k2(status: int, reported: _ErrorBody, words: str, permission: Permission) -> errors.ServiceError:
    code = reported.code
    message = f"K2 {code or f'HTTP {status}'}: {words}"
    if code in _DENIED or (status in (401, 403) and code not in _KNOWN):
        denied = errors.AccessDenied(message, _permission_advice(code, permission), code=code, status=status)
        denied.permission = permission
        return denied
    if code not in _KNOWN and status > 500 and reported.retryable is None:
        return errors.Unreachable(message, _TRY_LATER)  # a gateway answered, so K2 may have acted
    is_limited = code == _RATE_LIMITED or (status == 429 and code not in _KNOWN)
    if is_limited:
        kind, advice = _KNOWN[_RATE_LIMITED]
    elif code in _KNOWN:
        kind, advice = _KNOWN[code]
    else:
        kind = errors.K2Error
        advice = _TRY_LATER if status >= 500 else ""
    error = kind(message, advice, code=code, status=status)
    if permission is Permission.PRODUCE:
        error.retryable = reported.retryable is True
    else:
        error.retryable = is_limited or code in _RETRYABLE
    return error


def _permission_advice(code: int | None, permission: Permission) -> str:
    if code == 10210:
        cause = f"The token lacks the {permission} permission. Add it"
    elif code in (10208, 10209):
        cause = f"The token is missing, wrong, expired or revoked. Make one with {permission}"
    else:
        cause = (
            f"This needs a valid token with {permission} on this account. Check the account id, and the token"
        )
    return f"{cause} at {TOKENS_PAGE}"
