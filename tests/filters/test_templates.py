"""The pattern of a message."""

import uuid
from random import Random

import pytest

from k2tui.filters.templates import generalized, longest_literal, pattern_of, pattern_test
from tests.filters.matching import check


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("took 48ms for 10.0.0.7:443", "took <*> for <*>"),
        ("took   1.5s for fe80::1ff:fe23:a", "took <*> for <*>"),
        ("2026-10-11T10:00:00.5+02:00 balance -1,204.50", "<*> balance <*>"),
        ("Oct 11 10:00:00 sshd[812]: from de:ad:be:ef:00:01", "<*> sshd[<*>]: from <*>"),
        ('[11/Oct/2026:10:00:00 +0000] "GET /a HTTP/1.1"', '[<*>] "GET /a HTTP/<*>"'),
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
        ("用户7登录成功 发送到ann@example.com失败", "用户<*>登录成功 发送到<*>失败"),
        ("주문 8번이 실패", "주문 <*>번이 실패"),
        ("drop blk_12 blk_-34, then 4, 8, 15.", "drop blk_<*>, then <*>."),
        ("db-7.eu.example.co.uk:5432 (mail.example.org.)", "<*> (<*>.)"),
        ("GET https://shop.example.com/cart/7", "GET https://<*>/cart/<*>"),
        ("order.paid in main.py:12 by java.net.Socket", "order.paid in main.py:<*> by java.net.Socket"),
        ("task_17_m_03 of Pkg-Core~31bf~amd64 s3_put_failed", "<*> of <*> <*>_put_failed"),
        ("denied user=ann rhost=gateway ok=false", "denied user=<*> rhost=<*> ok=false"),
        (r"no /var/log/app.log, nor C:\Temp\a.txt.", "no <*>, nor <*>."),
        ("/var/log/app-7.log", "/var/log/app-<*>.log"),
        ("sent 2048 bytes (2.0 KB), in <1 sec", "sent <*> bytes, in <*>"),
        ("peer () called close()", "peer (<*>) called close()"),
        (
            "job failed\r\nTraceback:\r\n  File x\r\napp.Declined: card 7\r\nRetry later",
            "job failed … app.Declined: card <*>",
        ),
        (
            "failed\njava.io.IOException: 1\n\tat A.b(A.java:1)\nCaused by: a.B\nCaused by: a.C",
            "failed … java.io.IOException: <*> … Caused by: a.C",
        ),
        ("failed\nTypeError: x is undefined\n    at f (a.js:1:2)", "failed … TypeError: x is undefined"),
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


def test_a_pattern_that_spells_out_a_name_or_a_unit_asks_for_that_one():
    """So the patterns that 0.2.0 wrote for such messages select what they did."""
    check('pattern(.)="a.example.com took <*> ms"', ["a.example.com took 5 ms"], ["b.example.com took 5 ms"])
    check('pattern(.)="<*> <*> drop blk_-<*>"', ["1 2 drop blk_-3"], ["1 2 drop blk_3"])


def test_any_text_fits_its_own_pattern():
    pieces = [
        *" \n/.-_~=:,()<>'…用",
        " ",
        " ",
        "7",
        "a",
        "ms",
        "KB",
        "bytes",
        ".com",
        "/var/",
        "user",
        "<word>",
    ]
    pieces += ["Oct", "<*>", "()", "/v2/", "?", "Error"]
    rng = Random(1)
    for _ in range(5000):
        text = "".join(rng.choices(pieces, k=rng.randrange(12)))
        pattern = pattern_of(text)
        assert generalized(pattern) == pattern, text
        assert pattern_test(pattern)(text), text
        assert longest_literal(pattern) in text, text
