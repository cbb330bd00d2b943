"""The streams about orders: their events in `orders`, charges in `payments` and receipts in `emails`.

An order is created, paid for and, an hour later, shipped.
"""

import math
from bisect import insort
from collections.abc import Collection, Iterator
from itertools import accumulate
from operator import itemgetter
from random import Random

from msgspec import Struct

from k2tui.demo import facts
from k2tui.demo.traffic import PERIOD_MS, PERIODS_A_DAY, PRICES, period_at
from k2tui.emulator import Entry

_ORDERS_A_PERIOD = 205  # on average: over 200,000 in the week
_LIVE_ORDERS_A_PERIOD = 800
_SHIPPED_AFTER = 6  # periods
_UPGRADE = -4 * PERIODS_A_DAY
_SPIKE = range(*map(period_at, facts.SPIKE_MINUTES_AGO))
POISONED = period_at(facts.POISON_MINUTES_AGO)
OUTAGE = range(*map(period_at, facts.OUTAGE_MINUTES_AGO))

_BASKETS = 509

# One order in so many has each fault. The first three are primes, so that an order seldom has two.
_DECLINED = 181
_DISCONTINUED = 173
_NO_POSTCODE = 389
_ON_BAD_VERSION = 4
_BAD_ATTEMPTS = 3
_SPIKE_ERROR = facts.SPIKE_ERROR.encode()
_UNPAID = frozenset(facts.UNPAID_ORDERS)
_DECLINES = (b"card declined", b"insufficient funds", b"card declined", b"card expired", b"gateway timeout")

_SHIPPED = [
    b'{"order_id":%%d,"carrier":"%b","tracking":"%b%%010d","warehouse":"%b"}' % parts
    for parts in ((b"DHL", b"JD", b"AMS-1"), (b"DPD", b"DP", b"AMS-1"), (b"GLS", b"GL", b"MAD-2"))
]
_PRODUCERS = [f"checkout-{number}" for number in range(1, 7)]

_DISCONTINUED_SKU = "MOKA-6"
_PLACES = (
    ("Lisbon", "1100-148", "PT"),
    ("Berlin", "10115", "DE"),
    ("Paris", "75011", "FR"),
    ("Madrid", "28004", "ES"),
    ("Amsterdam", "1017 CT", "NL"),
    ("Milan", "20121", "IT"),
    ("Dublin", "D02 X285", "IE"),
    ("Malmö", "211 34", "SE"),
    ("Kraków", "31-042", "PL"),
    ("Vienna", "1070", "AT"),
)
_PLACE_WEIGHTS = (9, 20, 17, 12, 11, 10, 7, 4, 5, 5)
_METHODS = ("card", "card", "card", "card", "wallet", "wallet", "sepa")
_QUANTITIES = (1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 12)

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

_Event = tuple[int, bytes, str, str]  # timestamp, content, event type, producer version


class Basket(Struct, frozen=True):
    """Templates for an order's records. Filling them with `%` is quick enough for a week of orders."""

    amount: bytes
    created: bytes  # order id, customer number
    paid: bytes  # order id, attempt, milliseconds
    declined: bytes  # order id, attempt, error


class Checkout(Struct, frozen=True, gc=False):
    """One order's attempts at payment. Times are in milliseconds."""

    order: int
    customer: int
    basket: Basket
    created_at: int
    failed_at: range  # when the checkout heard of each failed attempt
    error: bytes
    paid_at: int | None
    took_ms: int


def make_basket(random: Random, *, discontinued: bool = False, has_postcode: bool = True) -> Basket:
    city, postcode, country = random.choices(_PLACES, _PLACE_WEIGHTS)[0]
    skus = random.sample(list(PRICES), random.choice((1, 1, 1, 2, 2, 3)))
    items = [(sku, random.choice(_QUANTITIES), PRICES[sku]) for sku in skus]
    if discontinued:
        items.append((_DISCONTINUED_SKU, 1, 3200))
    listed = ",".join(f'{{"sku":"{sku}","qty":{qty},"price":{cents / 100:.2f}}}' for sku, qty, cents in items)
    total = f"{sum(qty * cents for _, qty, cents in items) / 100:.2f}"
    amount = f'"amount":{total},"currency":"EUR"'
    address = f'"city":"{city}","postcode":"{postcode if has_postcode else ""}","country":"{country}"'
    payment = f'{{"order_id":%d,{amount},"method":"{random.choice(_METHODS)}","attempt":%d'
    return Basket(
        total.encode(),
        f'{{"order_id":%d,{amount},"customer":{{"id":"cus_%d",{address}}},"items":[{listed}]}}'.encode(),
        f'{payment},"took_ms":%d}}'.encode(),
        f'{payment},"error":"%b"}}'.encode(),
    )


def _every(step: int, ids: range, offset: int = 0) -> range:
    """Returns one in `step` of the ids. With no offset, the order that the story is about is among them."""
    return ids[(facts.ORDER_ID + offset - ids.start) % step :: step]


class Orders:
    history = range(-7 * PERIODS_A_DAY, 0)

    def __init__(self, start_ms: int, scale: float) -> None:
        self.start_ms = start_ms
        random = Random(0)
        self._baskets = [make_basket(random) for _ in range(_BASKETS)]
        self._discontinued = [make_basket(random, discontinued=True) for _ in range(7)]
        self._no_postcode = [make_basket(random, has_postcode=False) for _ in range(7)]
        daily = (1 + 0.4 * math.cos(math.tau * period / PERIODS_A_DAY) for period in self.history)
        sizes = [math.ceil(scale * _ORDERS_A_PERIOD * level * random.uniform(0.9, 1.1)) for level in daily]
        # The ids are shifted so that `facts.ORDER_ID` is the first of its period.
        before = list(accumulate(sizes, initial=0))
        shift = facts.ORDER_ID - before[self.history.index(period_at(facts.ORDER_MINUTES_AGO))]
        self._first_ids = [shift + orders for orders in before]

    def ids(self, period: int) -> range:
        """Returns the orders that are placed in the period."""
        if period >= 0:
            first = self._first_ids[-1] + period * _LIVE_ORDERS_A_PERIOD
            return range(first, first + _LIVE_ORDERS_A_PERIOD)
        index = period - self.history.start
        if index < 0:
            return range(0)
        return range(self._first_ids[index], self._first_ids[index + 1])

    def count(self, period: int) -> int:
        due, held_back = self._shipping(period)
        payments = self.paid_count(period) + self.failure_count(period)
        shipments = len(due) - len(held_back)
        poison = 1 if period == POISONED else 0
        return len(self.ids(period)) + payments + shipments + poison

    def paid_count(self, period: int) -> int:
        ids = self.ids(period)
        return len(ids) - sum(order in ids for order in facts.UNPAID_ORDERS)

    def failure_count(self, period: int) -> int:
        on_bad_version, declined = self._failing(period)
        return _BAD_ATTEMPTS * len(on_bad_version) + len(declined)

    def records(self, period: int) -> list[Entry]:
        random = Random(f"orders {period}")
        start_ms = self.start_ms + period * PERIOD_MS
        version = "4.11.2" if period >= _UPGRADE else "4.10.7"
        events = self._purchases(period, version, random)
        events += self._shipments(period, start_ms, version, random)
        events.sort(key=itemgetter(0))
        if period == POISONED:
            refund = (start_ms + PERIOD_MS // 2, facts.POISON, "payment.refunded", version)
            insort(events, refund, key=itemgetter(0))
        record_ids = random.randbytes(16 * len(events)).hex(" ", 16).split()
        return [
            (
                timestamp,
                content,
                {
                    "event-type": kind,
                    "producer": _PRODUCERS[timestamp % len(_PRODUCERS)],
                    facts.VERSION_HEADER: version,
                    "k2kit-id": record_id,
                },
            )
            for (timestamp, content, kind, version), record_id in zip(events, record_ids, strict=True)
        ]

    def checkouts(self, period: int, random: Random | None = None) -> Iterator[Checkout]:
        """Yields what happened to each of the period's orders, which all three streams report."""
        random = random or Random(f"orders {period}")
        ids = self.ids(period)
        on_bad_version, declined = self._failing(period)
        faulty = self._faulty_baskets(ids)
        # Live traffic must not pause, but in history a period's last payment has to fall within it.
        span_ms = PERIOD_MS
        if period < 0:
            span_ms -= 20_000
        gap_ms = span_ms / len(ids)
        for index, order in enumerate(ids):
            draw = random.getrandbits(20)  # one draw for all of the order's details, which is quicker
            basket = faulty.get(order) or self._baskets[draw % _BASKETS]
            at = self.start_ms + period * PERIOD_MS + int((index + draw / 2**20) * gap_ms)
            customer = 10_000 + draw % (_BASKETS * 120)
            failures, error = 0, b""
            if order == facts.DOUBLE_CHARGED_ORDER:
                customer = int(facts.DOUBLE_CHARGED_CUSTOMER.removeprefix("cus_"))
                failures, error = 1, b"gateway timeout"
            elif order in on_bad_version:
                failures, error = _BAD_ATTEMPTS, _SPIKE_ERROR
            elif order in declined:
                failures, error = 1, _DECLINES[draw % len(_DECLINES)]
            wait_ms = 2000 + draw % 2777
            took_ms = 180 + draw % 947
            failed_at = range(at + wait_ms, at + failures * wait_ms + 1, wait_ms)
            paid_at = None if order in _UNPAID else at + failures * wait_ms + took_ms
            yield Checkout(order, customer, basket, at, failed_at, error, paid_at, took_ms)

    def _failing(self, period: int) -> tuple[set[int], set[int]]:
        """Returns the orders that the bad version takes, and the others whose first payment fails."""
        ids = self.ids(period)
        on_bad_version: set[int] = set()
        if period in _SPIKE:
            on_bad_version = set(_every(_ON_BAD_VERSION, ids)) - _UNPAID
        declined = set(_every(_DECLINED, ids))
        if facts.DOUBLE_CHARGED_ORDER in ids:
            declined.add(facts.DOUBLE_CHARGED_ORDER)
        return on_bad_version, declined - on_bad_version - _UNPAID

    def _shipping(self, period: int) -> tuple[range, Collection[int]]:
        """Returns the orders that are due, and those among them that the warehouse never took."""
        placed = period - _SHIPPED_AFTER
        due = self.ids(placed)
        if placed in OUTAGE:
            return due, due
        unpaid = [order for order in _UNPAID if order in due]
        return due, {*self._faulty_baskets(due), *unpaid}

    def _faulty_baskets(self, ids: range) -> dict[int, Basket]:
        """Returns the orders that the warehouse will refuse, each with its faulty basket."""
        faults = ((_DISCONTINUED, -3, self._discontinued), (_NO_POSTCODE, -7, self._no_postcode))
        return {
            order: baskets[order % len(baskets)]
            for step, offset, baskets in faults
            for order in _every(step, ids, offset)
        }

    def _purchases(self, period: int, version: str, random: Random) -> list[_Event]:
        events: list[_Event] = []
        for checkout in self.checkouts(period, random):
            order, basket = checkout.order, checkout.basket
            checkout_version = facts.BAD_VERSION if checkout.error == _SPIKE_ERROR else version
            created = basket.created % (order, checkout.customer)
            events.append((checkout.created_at, created, "order.created", checkout_version))
            for attempt, at in enumerate(checkout.failed_at, 1):
                events.append(
                    (
                        at,
                        basket.declined % (order, attempt, checkout.error),
                        "payment.failed",
                        checkout_version,
                    )
                )
            if checkout.paid_at is not None:
                paid = basket.paid % (order, len(checkout.failed_at) + 1, checkout.took_ms)
                events.append((checkout.paid_at, paid, "payment.succeeded", version))
        return events

    def _shipments(self, period: int, start_ms: int, version: str, random: Random) -> list[_Event]:
        ids, held_back = self._shipping(period)
        events: list[_Event] = []
        for index, order in enumerate(ids):
            if order in held_back:
                continue
            tracking = random.getrandbits(32)
            at = start_ms + int((index + tracking / 2**32) * PERIOD_MS / len(ids))
            events.append(
                (at, _SHIPPED[tracking % len(_SHIPPED)] % (order, tracking), "order.shipped", version)
            )
        return events


def _payment_id(order: int, attempt: int) -> bytes:
    return b"pay_%09x" % ((8 * order + attempt) * 0x9E3779B1 % 16**9)  # an odd factor keeps them distinct


def _charged_attempts(checkout: Checkout) -> range:
    """Returns the attempts that took money: the last or, for the order that was charged twice, all."""
    last = len(checkout.failed_at) + 1
    if checkout.order == facts.DOUBLE_CHARGED_ORDER:
        return range(1, last + 1)
    return range(last, last + 1)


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
            order = checkout.order
            charged = _charged_attempts(checkout)
            began = checkout.created_at
            for attempt, heard_at in enumerate([*checkout.failed_at, checkout.paid_at], 1):
                # A charge that succeeds after the checkout has given up on it.
                is_late = attempt in charged and heard_at != checkout.paid_at
                at = heard_at + 90 if is_late else heard_at - 15
                if attempt in charged:
                    status, reason = b"succeeded", b""
                else:
                    status, reason = b"failed", b',"reason":"%b"' % checkout.error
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
