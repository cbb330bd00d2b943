"""What the shop's services do with a record of `orders`, and where they fail."""

from msgspec import Struct, json

from k2tui.demo.baskets import PRICES


class _Customer(Struct):
    postcode: str


class _Item(Struct):
    sku: str


class _Event(Struct):
    order_id: int
    amount: float = 0
    customer: _Customer | None = None
    items: tuple[_Item, ...] = ()


_decode = json.Decoder(_Event).decode


def bill(content: bytes) -> None:
    _decode(content)


def fulfil(content: bytes, *, warehouse_is_up: bool = True) -> None:
    event = _decode(content)
    if event.customer is None:
        return
    if not event.customer.postcode:
        raise ValueError("the address has no postcode")
    for item in event.items:
        if item.sku not in PRICES:
            raise LookupError(f"no product has the SKU {item.sku}")
    if not warehouse_is_up:
        raise TimeoutError("the warehouse did not answer in 30 s")
