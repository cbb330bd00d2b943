"""`k2tui redrive --through`."""

import signal

import pytest

from tests.cli.test_redrive import NOON_MS, REDRIVE, ids

TO_UPPER = "sed s/eur/EUR/"


@pytest.fixture
def letters(k2, orders):
    return k2.add_stream("orders_dlq")


def add(letters, *contents):
    letters.append([(NOON_MS, content, {"k2kit-dlq-error": "currency"}) for content in contents])


def contents(stream):
    return [content for _, content, _ in stream.records()]


def test_it_sends_what_comes_back_and_the_stored_bytes_of_an_unchanged_line(call, orders, letters, tmp_path):
    indented = b'{\r\n  "amount": 19.90,\r\n  "currency": "%b"\r\n}\n'
    add(letters, indented % b"eur", indented % b"usd", "5 eur à\u2028payer".encode(), b"", b'{"in": "eur"}')
    result = call(*REDRIVE, "--through", TO_UPPER, "--yes")
    assert contents(orders) == [
        b'{"amount":19.90,"currency":"EUR"}',
        indented % b"usd",
        "5 EUR à\u2028payer".encode(),
        b"",
        b'{"in": "EUR"}',
    ]
    assert "The command changed 3 of them." in result.err
    assert '  no. 5\n  - {"in": "eur"}\n  + {"in": "EUR"}\n' in result.err
    assert "5 EUR à\\u2028payer" in result.err

    # These letters have no id, and yet their origin is kept.
    assert "Nothing is left to send" in call(*REDRIVE, "--through", "false", "--yes").err
    call(*REDRIVE, "--yes", env={"XDG_STATE_HOME": str(tmp_path / "colleague")})
    assert ids(orders)[5:] == ids(orders)[:5]


def test_json_that_only_lost_its_spaces_is_unchanged_and_broken_json_is_counted(call, orders, letters):
    add(letters, b'{"a": [1, 2]}')
    assert "No longer valid JSON: 1" in call(*REDRIVE, "--through", "tr -d ]", "--dry-run").err
    assert "changed none" in call(*REDRIVE, "--through", r"tr -d ' ' | sed 's/$/\r/'", "--yes").err
    assert contents(orders) == [b'{"a": [1, 2]}']


def test_one_run_of_the_command_gets_only_the_letters_to_send_however_many(call, orders, letters):
    add(letters, *(b"%d eur %b" % (number, b"." * 200) for number in range(2500)))
    call(*REDRIVE, "-f", "/^0 /", "--yes")
    call(*REDRIVE, "--through", "awk '{ print NR, $1 }'", "--yes")
    assert contents(orders)[1:] == [b"%d %d" % (number, number) for number in range(1, 2500)]


def test_a_command_that_fails_or_gives_the_wrong_lines_sends_nothing(call, orders, letters):
    add(letters, b"1 eur", b"2 usd")
    for command, cause in [
        ("cat; exit 3", "exit status 3"),
        ("grep eur", "printed 1 line for 2 records"),
        ("yes | cat", "printed more than 2 lines for 2 records"),
        ("cat /dev/zero", "Line 1 of the command's output is too long"),
        ("echo 1; head -c 999999 /dev/zero | tr '\\0' x", "cannot be sent"),
        (r"printf 'a\n\377\n'", "Line 2 of the command's output is not UTF-8"),
    ]:
        result = call(*REDRIVE, "--through", command, "--yes")
        assert (result.status, contents(orders)) == (1, [])
        assert cause in result.err
        assert "Nothing was sent." in result.err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\xff", "not plain UTF-8"),
        (b"\x08\x01\x12\x03eur", "not plain UTF-8"),
        (b"a\nb", "has a line break"),
    ],
)
def test_a_letter_that_is_not_a_line_of_text_sends_nothing(call, orders, letters, content, cause):
    add(letters, b"eur", content)
    result = call(*REDRIVE, "--through", TO_UPPER, "--yes")
    assert (result.status, contents(orders)) == (1, [])
    assert cause in result.err


def test_ctrl_c_ends_a_command_that_hangs(spawn, orders, letters):
    add(letters, b"eur")
    command = spawn(*REDRIVE, "--through", "echo began >&2; exec sleep 600", "--yes")
    command.wait_until(lambda: "began" in command.err)
    assert (command.signal(signal.SIGINT).finish().status, contents(orders)) == (130, [])
