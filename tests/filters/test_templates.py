"""The pattern of a message."""

import uuid
from random import Random

import pytest

from k2tui.filters.templates import pattern_of
from tests.filters.matching import check


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("took 48ms for 10.0.0.7:443", "took <*> for <*>"),
        ("took   1.5s for fe80::1ff:fe23:a", "took <*> for <*>"),
        ("2026-10-11T10:00:00.5+02:00 balance -1,204.50", "<*> balance <*>"),
        ("Oct 11 10:00:00 sshd[812]: from de:ad:be:ef:00:01", "<*> <*> <*> sshd[<*>]: from <*>"),
        ('[11/Oct/2026:10:00:00 +0000] "GET /a HTTP/1.1"', '[<*> <*>] "GET /a HTTP/<*>"'),
        ("/api/v2/orders/ord_8f2k/items?q=red+shoes&page=2", "/api/v2/orders/ord_<*>/items?q=<*>&page=<*>"),
        ("mail to ann.lee+x@example.co.uk bounced", "mail to <*> bounced"),
        (
            "cus_NffrFeUfNVzHib: NullPointerException UNAUTHORIZED",
            "cus_<*>: NullPointerException UNAUTHORIZED",
        ),
        ("ERROR order 7\n  at Foo.bar(Foo.java:12)\n", "ERROR order <*>"),
        (
            "Traceback (most recent call last):\n  File x\nKeyError: 7\n",
            "Traceback (most recent call last): … KeyError: <*>",
        ),
        ("Bestellung 12 für Müller 注文確認", "Bestellung <*> für Müller 注文確認"),
        ("", ""),
    ],
)
def test_what_is_masked(text, pattern):
    assert pattern_of(text) == pattern


def test_an_id_is_masked_alike_whether_chance_made_it_of_digits_letters_or_both():
    rng = Random(1)
    for make in (lambda: f"{rng.getrandbits(32):08x}", lambda: uuid.UUID(int=rng.getrandbits(128))):
        assert {pattern_of(f"job {make()} done") for _ in range(5000)} == {"job <*> done"}


def test_a_filter_finds_exactly_the_values_of_a_pattern():
    check(
        'pattern(.)="user <*> left"',
        ["user 7 left", "user  a1\tleft"],
        ["user bob left", "user 7 left early"],
    )
    check(
        'pattern(m)="user <word> left"',
        ['{"m":"user bob left"}', 'm="user 7 left"'],
        ['{"m":"user a b left"}'],
    )
