"""Who buys what: the parts of an order that can be written once and used for many."""

from random import Random

from msgspec import Struct

PRICES = {  # in cents
    "BEANS-1KG": 2890,
    "BEANS-250": 950,
    "CUP-ESP": 720,
    "DRIPPER": 2400,
    "FILTER-100": 490,
    "GRINDER": 14900,
    "KETTLE": 7990,
    "MUG-350": 1250,
    "PRESS-8": 3490,
    "SCALE": 4500,
}
DISCONTINUED_SKU = "MOKA-6"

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


class Basket(Struct, frozen=True):
    """Templates for an order's records. They are filled with `%`, which is what makes a week quick."""

    created: bytes  # order id, customer number
    paid: bytes  # order id, attempt, milliseconds
    declined: bytes  # order id, attempt, error


def make_basket(random: Random, *, discontinued: bool = False, has_postcode: bool = True) -> Basket:
    city, postcode, country = random.choices(_PLACES, _PLACE_WEIGHTS)[0]
    skus = random.sample(list(PRICES), random.choice((1, 1, 1, 2, 2, 3)))
    items = [(sku, random.choice(_QUANTITIES), PRICES[sku]) for sku in skus]
    if discontinued:
        items.append((DISCONTINUED_SKU, 1, 3200))
    listed = ",".join(f'{{"sku":"{sku}","qty":{qty},"price":{cents / 100:.2f}}}' for sku, qty, cents in items)
    amount = f'"amount":{sum(qty * cents for _, qty, cents in items) / 100:.2f},"currency":"EUR"'
    address = f'"city":"{city}","postcode":"{postcode if has_postcode else ""}","country":"{country}"'
    payment = f'{{"order_id":%d,{amount},"method":"{random.choice(_METHODS)}","attempt":%d'
    return Basket(
        f'{{"order_id":%d,{amount},"customer":{{"id":"cus_%d",{address}}},"items":[{listed}]}}'.encode(),
        f'{payment},"took_ms":%d}}'.encode(),
        f'{payment},"error":"%b"}}'.encode(),
    )
