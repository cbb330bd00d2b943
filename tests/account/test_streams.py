from datetime import UTC, datetime

import pytest

from k2tui.account.cleanup import subscription_loss
from k2tui.account.streams import StreamChange, retention_text, stream_loss
from k2tui.errors import UsageError
from k2tui.model import Cors, HttpInput, Lag, Start, Stream, Subscription

SHOP = Cors(("https://shop.example",))


def stream(**http):
    return Stream("a" * 32, "orders", "", 180_000, HttpInput(**http))


def subscription(name, **lag):
    return Subscription("b" * 32, name, Start("latest"), datetime.now(UTC), lag=Lag(**lag))


@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (StreamChange(http=True), None, HttpInput(True, True)),
        (StreamChange(http=True, authentication=False), None, HttpInput(True, False)),
        (StreamChange(http=True), stream(authentication=False, cors=SHOP), HttpInput(True, True, SHOP)),
        (StreamChange(http=True), stream(enabled=True, authentication=False), HttpInput(True, False)),
        (StreamChange(authentication=True), stream(enabled=True, cors=SHOP), HttpInput(True, True, SHOP)),
        (StreamChange(origins=SHOP.origins), stream(enabled=True), HttpInput(True, None, SHOP)),
        (StreamChange(retention_seconds=3600), stream(enabled=True), None),
    ],
)
def test_http_asks_for_a_token_unless_told_and_keeps_its_other_settings(change, old, new):
    assert change.http_input(old) == new


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (StreamChange(), "nothing to change"),
        (StreamChange(retention_seconds=3599), "too short"),
        (StreamChange(worker_binding=False), "needs an input"),
        (StreamChange(origins=("shop.example",)), "not an origin"),
        (StreamChange(origins=("*", "https://a.example")), "not an origin"),
        (StreamChange(origins=("https://a.example",) * 2), "repeated"),
        (StreamChange(origins=tuple(f"https://{n}.example" for n in range(6))), "too many"),
    ],
)
def test_what_k2_would_refuse_is_refused_first(change, cause):
    with pytest.raises(UsageError, match=cause):
        change.check(stream())


def test_retention_is_never_rounded():
    assert [retention_text(seconds) for seconds in (604_800, 180_000, 3601)] == ["7d", "50h", "3601s"]


def test_a_loss_never_takes_unknown_for_none():
    assert "any subscriptions that it has" in stream_loss(stream(), None)
    assert "no subscriptions" in stream_loss(stream(), [])
    assert stream_loss(stream(), [subscription(f"s{n}") for n in range(10)]).endswith("s7 and 2 more.")
    assert "lag is unknown" in subscription_loss(subscription("a"))
    assert "1,204 records still to read" in subscription_loss(
        subscription("a", status="available", records="1204")
    )
