"""Turns an unsuccessful reply into a typed error that says what to do."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct

from k2tui import errors
from k2tui.api.budget import PERIOD_S
from k2tui.api.wire import bad_reply
from k2tui.model import Permission
from k2tui.printable import printable

TOKENS_PAGE = "https://dash.cloudflare.com/?to=/:account/api-tokens"

_LONGEST_MESSAGE = 500
_RETRYABLE = {10211, 10214, 10216, 10217}
_DENIED = {6003, 9106, 9109, 10000, 10208, 10209, 10210}
_CONTROL_PLANE = (Permission.CONFIG_READ, Permission.CONFIG_WRITE)
_TRY_LATER = "K2 is having trouble. Try again in a moment."
_KNOWN: dict[int | None, tuple[type[errors.K2Error], str]] = {
    971: (errors.RateLimited, "Send fewer requests, and try again in a moment."),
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


class _Complaint(Struct):
    code: int | None = None
    message: str = ""
    retryable: bool | None = None


class _Failure(Struct):
    success: bool | None = None
    errors: list[_Complaint] | None = None
    error: _Complaint | None = None  # produce alone answers this way


def refusal(
    status: int,
    headers: Mapping[str, str],
    body: bytes | bytearray,
    permission: Permission,
    mask: Callable[[str], str],
) -> errors.ServiceError | None:
    """The error that a reply stands for, or None if it reports none."""
    failure = _Failure()
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        failure = msgspec.json.decode(body, type=_Failure)
    if 200 <= status < 300 and failure.success is not False:
        return None
    if 300 <= status < 400:
        return bad_reply(f"it is a redirect (HTTP {status}), which k2tui does not follow with a token")
    complaint = failure.error or next(iter(failure.errors or ()), None)
    error: errors.ServiceError
    if complaint:
        words = printable(mask(complaint.message)[:_LONGEST_MESSAGE])
        error = _from_k2(status, complaint, words, permission)
    elif status == 429 or status >= 500:
        error = errors.Unreachable(f"K2, or a proxy before it, answered HTTP {status}.", _TRY_LATER)
    else:
        return bad_reply(f"it is HTTP {status} with no K2 error in it")
    asked = headers.get("retry-after", "").strip()
    if asked.isdecimal() and len(asked) < 6:
        error.retry_after = int(asked)
    if isinstance(error, errors.RateLimited) and permission in _CONTROL_PLANE:
        error.retry_after = PERIOD_S if error.retry_after is None else error.retry_after
        error.advice = f"Cloudflare's API limit, which the dashboard shares, lifts in {error.retry_after} s."
    return error


def _from_k2(status: int, complaint: _Complaint, words: str, permission: Permission) -> errors.ServiceError:
    code = complaint.code
    message = f"K2 {code or f'HTTP {status}'}: {words}"
    if code in _DENIED or (status in (401, 403) and code not in _KNOWN):
        denied = errors.AccessDenied(message, _permission_advice(code, permission), code=code, status=status)
        denied.permission = permission
        return denied
    if code not in _KNOWN and status > 500 and complaint.retryable is None:
        return errors.Unreachable(message, _TRY_LATER)  # a gateway's own words: K2 may have acted behind it
    is_limited = code == 971 or (status == 429 and code not in _KNOWN)
    unknown = (errors.K2Error, _TRY_LATER if status >= 500 else "")
    kind, advice = _KNOWN.get(971 if is_limited else code, unknown)
    error = kind(message, advice, code=code, status=status)
    if permission is Permission.PRODUCE:
        error.retryable = complaint.retryable is True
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
