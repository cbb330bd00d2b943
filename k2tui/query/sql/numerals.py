"""Notes in a shape how many digits its numbers have, so that a column can be typed without losing any.

It also notes which strings are numbers, durations or times, since those do not sort by value as text.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal, InvalidOperation
from itertools import islice

from k2tui.decoding.documents import NUMBER
from k2tui.query.sql.shapes import UNEVEN, Shape
from k2tui.units import duration_ns

_EXACT_IN_DOUBLE = 15  # digits
_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789E", b"000000000e")
_SAMPLED_STRINGS = 64
_MOST_PLACEHOLDERS = 8  # different strings, such as "" and "n/a", that may stand in for a number
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?", re.ASCII)
_UTC_OFFSET = re.compile(r":[0-9.]+([-+][0-9:]{2,5})$", re.MULTILINE)


def note_integers(integers: Sequence[int], shape: Shape) -> bool:
    """Widens `shape` for the integers. If one needs over 64 bits, it returns False and changes nothing."""
    lowest, highest = min(integers), max(integers)
    largest = max(highest, -lowest)
    if largest >= 2**63:
        return False
    shape.digits = max(shape.digits, len(str(largest)))
    shape.fits_double &= largest <= 2**53
    if lowest < 0:
        shape.widths.add(UNEVEN)
    else:
        shape.widths |= {len(str(lowest)), len(str(highest))}
    return True


def note_numbers(numbers: Collection[str], shape: Shape) -> None:
    """Widens `shape` for numbers as they were written."""
    # With each digit as 0, thousands of numbers share a few layouts, and only those need be looked at.
    layouts = set(" ".join(numbers).encode().translate(_DIGITS_AS_ZEROS).split())
    has_exponents = any(b"e" in layout for layout in layouts)
    for layout in layouts:
        if b"e" in layout:
            shape.widths.add(UNEVEN)
            continue
        whole, _, fraction = layout.removeprefix(b"-").partition(b".")
        shape.digits = max(shape.digits, len(whole))
        shape.scale = max(shape.scale, len(fraction))
        shape.widths.add(UNEVEN if layout.startswith(b"-") else len(whole))
    try:
        if has_exponents:
            _note_exponents(numbers, shape)
        if shape.fits_double and (has_exponents or max(map(len, layouts)) > _EXACT_IN_DOUBLE):
            shape.fits_double = all(map(_fits_double, numbers))
    except InvalidOperation:  # an exponent of over 18 digits
        shape.digits = 10**18
        shape.fits_double = False


def note_strings(values: Sequence[str | None], shape: Shape) -> None:
    """Counts the strings that are numbers, durations, times or words, and widens `shape` for them."""
    sample = set(islice(filter(None, values), _SAMPLED_STRINGS))
    if 2 * len(list(filter(_ISO_TIME.fullmatch, sample))) > len(sample):
        strings = set(filter(None, values))
        shape.times += len(strings)
        shape.time_layouts |= time_layouts(strings)
        return
    if len(sample) > _MOST_PLACEHOLDERS and not any(map(_is_amount, sample)):
        shape.words += len(values)  # most columns end here, which keeps loading quick
        return
    strings = set(filter(None, values))
    numbers = set(filter(NUMBER.fullmatch, strings))
    durations = sum(duration_ns(text) is not None for text in strings - numbers)
    shape.quoted_numbers += len(numbers)
    shape.durations += durations
    shape.words += len(strings) - len(numbers) - durations
    if numbers:
        note_numbers(numbers, shape)
    if durations:
        shape.widths.add(UNEVEN)


def time_layouts(texts: Iterable[str]) -> set[str]:
    """The layouts of the texts that are ISO times. Times of one layout sort by value as text.

    A layout is a time with each digit as 0, followed by its offset from UTC, if it has one.
    """
    joined = "\n".join(texts)
    zeroed = set(joined.encode().translate(_DIGITS_AS_ZEROS).decode().split("\n"))
    layouts = set(filter(_ISO_TIME.fullmatch, zeroed))
    if any(map(_UTC_OFFSET.search, layouts)):
        offsets = set(_UTC_OFFSET.findall(joined))
        return {layout + offset for layout in layouts for offset in offsets}
    return layouts


def _is_amount(text: str) -> bool:
    return bool(NUMBER.fullmatch(text)) or duration_ns(text) is not None


def _note_exponents(numbers: Iterable[str], shape: Shape) -> None:
    for text in numbers:
        if "e" in text.lower():
            number = Decimal(text)
            shape.digits = max(shape.digits, number.adjusted() + 1)
            shape.scale = max(shape.scale, -int(number.as_tuple().exponent))


def _fits_double(number: str) -> bool:
    shortest = repr(float(number))
    return shortest == number or Decimal(shortest) == Decimal(number)
