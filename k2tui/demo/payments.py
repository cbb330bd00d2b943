"""The streams that follow from an order: its charges in `payments`, and its receipt in `emails`."""

from operator import itemgetter

from k2tui.demo import facts
from k2tui.demo.orders import Checkout, Orders
from k2tui.demo.traffic import PERIODS_A_DAY
from k2tui.emulator import Entry

_CHARGE = (
    b'{"payment_id":"%b","status":"%b","order":{"id":%d,"amount":%b,"currency":"EUR"},'
    b'"customer_id":"cus_%d","idempotency_key":"%d-%d","took_ms":%d%b}'
)
_RECEIPT = (
    b'{"template":"receipt","to":"cus_%d@%b","subject":"Your receipt for order %d",'
    b'"total":%b,"charges":["%b"]}'
)
_PROVIDERS = [{"provider": name} for name in ("northpay", "northpay", "cardline")]
_MAILER = {"producer": "receipts-1"}
_MISTYPED_ADDRESS = 211  # one customer in so many


def _payment_id(order: int, attempt: int) -> bytes:
    return b"pay_%09x" % ((8 * order + attempt) * 0x9E3779B1 % 16**9)  # an odd factor keeps them distinct


def _charged_attempts(checkout: Checkout) -> range:
    last = len(checkout.failed_at) + 1
    return range(1 if checkout.order == facts.DOUBLE_CHARGED_ORDER else last, last + 1)


class Payments:
    """What the payment provider did with each attempt, which is not always what the checkout heard."""

    history = Orders.history

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self.start_ms = orders.start_ms

    def count(self, period: int) -> int:
        return self._orders.paid_count(period) + self._orders.failure_count(period)

    def records(self, period: int) -> list[Entry]:
        records: list[Entry] = []
        for checkout in self._orders.checkouts(period):
            if checkout.paid_at is None:
                continue
            order, charged, began = checkout.order, _charged_attempts(checkout), checkout.created_at
            for attempt, heard_at in enumerate([*checkout.failed_at, checkout.paid_at], 1):
                is_late = attempt in charged and heard_at != checkout.paid_at
                at = heard_at + 90 if is_late else heard_at - 15
                status, reason = (
                    (b"succeeded", b"")
                    if attempt in charged
                    else (b"failed", b',"reason":"%b"' % checkout.error)
                )
                identity = (_payment_id(order, attempt), status, order, checkout.basket.amount)
                content = _CHARGE % (*identity, checkout.customer, order, attempt, at - began, reason)
                records.append((at, content, _PROVIDERS[order % len(_PROVIDERS)]))
                began = heard_at
        return sorted(records, key=itemgetter(0))


class Receipts:
    """An email to send for each order that was paid."""

    history = range(-PERIODS_A_DAY, 0)

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self.start_ms = orders.start_ms

    def count(self, period: int) -> int:
        return self._orders.paid_count(period)

    def records(self, period: int) -> list[Entry]:
        records: list[Entry] = []
        for checkout in self._orders.checkouts(period):
            if checkout.paid_at is None:
                continue
            order, customer = checkout.order, checkout.customer
            charges = b'","'.join(_payment_id(order, attempt) for attempt in _charged_attempts(checkout))
            domain = b"mail.example" if customer % _MISTYPED_ADDRESS else b"mail,example"
            content = _RECEIPT % (customer, domain, order, checkout.basket.amount, charges)
            records.append((checkout.paid_at + 850, content, _MAILER))
        return sorted(records, key=itemgetter(0))
