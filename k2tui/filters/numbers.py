"""Compares numbers exactly, however many digits they have."""

import re
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal

NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?)(?:[eE]([-+]?[0-9]++))?")

Exact = tuple[int, Decimal, Decimal]

_UNROUNDED = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def exact(text: str) -> Exact | None:
    """A key that orders numbers by value, or None if `text` is not a number as JSON writes them.

    The exponent is kept apart from the digits because Decimal limits it.
    """
    if not (found := NUMBER.fullmatch(text)):
        return None
    digits = Decimal(found[1])
    if not digits:
        return 0, digits, digits
    exponent = _UNROUNDED.add(Decimal(found[2] or 0), digits.adjusted())
    digits = _UNROUNDED.scaleb(digits, -digits.adjusted())
    return (1, exponent, digits) if digits > 0 else (-1, _UNROUNDED.minus(exponent), digits)
