"""Every error that k2tui raises on purpose. Each names its cause and says what to do.

K2tuiError
├── UsageError                  exit status 2; every other error gives 1
│   ├── FilterError
│   ├── SqlError
│   └── RecordRefused
├── ConfigError
│   └── KeyringUnavailable
├── FileError
│   └── CaptureFull
├── SearchError
├── IncompleteRead
├── ReadOnly
├── LeftBehind
└── ServiceError
    ├── Unreachable
    ├── BadReply
    ├── UnknownOutcome
    └── K2Error
        ├── AccessDenied
        ├── StreamNotFound
        ├── SubscriptionNotFound
        ├── NameTaken
        ├── TooManySubscriptions
        ├── LeaseLost
        └── RateLimited

Extra fields are keywords with defaults, so that an error survives the trip from a worker process.
"""

import shlex
import sys


def install_advice(extra: str) -> str:
    """Names k2tui's own Python, since after `pipx install` a bare `pip` belongs to another."""
    python = sys.executable
    if sys.platform != "win32":
        python = shlex.quote(python)
    return f"Run: {python} -m pip install 'k2tui[{extra}]'"


class K2tuiError(Exception):
    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        if self.advice:
            return f"{self.message}\n{self.advice}"
        return self.message


class UsageError(K2tuiError):
    """What was typed or passed cannot be right."""


class FilterError(UsageError):
    """A filter is invalid at `position`, an index into its text."""

    def __init__(self, message: str, advice: str = "", *, position: int = 0) -> None:
        super().__init__(message, advice)
        self.position = position


class SqlError(UsageError):
    """A query cannot be run. `span` is the start and the end of the fault in its text, if that is known."""

    def __init__(self, message: str, advice: str = "", *, span: tuple[int, int] | None = None) -> None:
        super().__init__(message, advice)
        self.span = span


class RecordRefused(UsageError):
    """A record is past one of K2's limits, and was not sent."""


class ConfigError(K2tuiError):
    """A setting is missing, or contradicts another."""


class KeyringUnavailable(ConfigError):
    """The system has no keyring, or it does not answer."""


class FileError(K2tuiError):
    """A file is damaged, or cannot be read or written."""


class CaptureFull(FileError):
    """A capture has reached its cap, or the disk is full."""


class SearchError(K2tuiError):
    """A search could not finish, as when a regular expression runs away."""


class IncompleteRead(K2tuiError):
    """A read ended without evidence that it had every record that was asked for."""


class ReadOnly(K2tuiError):
    """A change was asked for in read-only mode."""


class LeftBehind(K2tuiError):
    """Temporary subscriptions could not be deleted. The advice is the commands that delete them."""


class ServiceError(K2tuiError):
    """A request failed. `retryable` says whether it is safe and useful to send it again."""

    retryable = False
    retry_after: float | None = None
    stored = 0  # on produce: the records that earlier requests stored

    @property
    def may_have_acted(self) -> bool:
        """Whether K2 may have carried out the request all the same."""
        return True


class Unreachable(ServiceError):
    """No whole reply came: the connection failed, timed out or was cut, or a proxy answered."""

    retryable = True
    sent = True
    timed_out = False

    @property
    def may_have_acted(self) -> bool:
        return self.sent


class BadReply(ServiceError):
    """The reply is not what K2 documents."""


class UnknownOutcome(ServiceError):
    """A produce call failed in a way that may have stored its `uncertain` records."""

    def __init__(self, message: str, advice: str = "", *, uncertain: int = 0) -> None:
        super().__init__(message, advice)
        self.uncertain = uncertain


class K2Error(ServiceError):
    """K2 refused the request."""

    def __init__(self, message: str, advice: str = "", *, code: int | None = None, status: int = 0) -> None:
        super().__init__(message, advice)
        self.code = code
        self.status = status

    @property
    def may_have_acted(self) -> bool:
        return not self.retryable and (self.status >= 500 or self.code == 10212)


class AccessDenied(K2Error):
    """The token is missing or bad, or lacks `permission`."""

    permission = ""


class StreamNotFound(K2Error):
    """There is no such stream or, on produce, its HTTP input is off."""


class SubscriptionNotFound(K2Error):
    """There is no such subscription."""


class NameTaken(K2Error):
    """A stream or subscription of that name exists with other settings."""


class TooManySubscriptions(K2Error):
    """The stream has its 100 subscriptions."""


class LeaseLost(K2Error):
    """The lease on a batch is gone, and the batch will be delivered again."""


class RateLimited(K2Error):
    """The user's allowance on Cloudflare's API is spent for `retry_after` seconds."""
