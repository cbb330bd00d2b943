"""`k2tui redrive`."""

import signal

import pytest

from tests.support.terminal import Terminal

REDRIVE = ("redrive", "-s", "orders_dlq", "--to", "orders")
NOON_MS = 1_790_164_800_000


def letter(number, **more):
    headers = {
        "k2kit-id": f"id-{number}",
        "k2kit-dlq-error": "timeout" if number % 2 else "bad json",
        "k2kit-dlq-attempts": "5",
        "kind": "order",
    }
    return NOON_MS + 1000 * number, b"\xff%d" % number, headers | more


def numbers(stream):
    return [int(content[1:]) for _, content, _ in stream.records()]


@pytest.fixture(autouse=True)
def letters(k2, orders):
    orders.subscribe("billing")
    orders.subscribe("analytics")
    return k2.add_stream("orders_dlq", map(letter, range(6)))


def test_matching_letters_go_back_as_they_were_under_new_ids(k2, call, orders, letters):
    result = call(*REDRIVE, "-f", "k2kit-dlq-error=timeout", "--until", "2026-09-23T12:00:05Z", "--yes")
    assert (result.status, result.out, numbers(orders)) == (0, "", [1, 3])
    first, second = (headers for _, _, headers in orders.records())
    assert len({"id-1", "id-3", first.pop("k2kit-id"), second.pop("k2kit-id")}) == 4
    assert first == {"kind": "order", "k2tui-original-id": "id-1"}
    assert len(letters.records()) == 6
    assert all(name.startswith("k2tui-replay-") for name in k2.audit.touched)


def test_keep_ids(call, orders):
    call(*REDRIVE, "--header", "k2kit-id=id-2", "--keep-ids", "--yes")
    assert [headers for _, _, headers in orders.records()] == [{"k2kit-id": "id-2", "kind": "order"}]


def test_the_old_id_is_left_out_where_there_is_no_room(k2, call, orders):
    crowded = {f"h{number}": "v" for number in range(31)}
    k2.add_stream("full", [(NOON_MS, b"", crowded | {"k2kit-id": "old"}), letter(1)])
    call("redrive", "-s", "full", "--to", "orders", "--yes")
    first, second = (headers for _, _, headers in orders.records())
    assert first.pop("k2kit-id") != "old"
    assert (first, second["k2tui-original-id"]) == (crowded, "id-1")


def test_a_dry_run_names_every_receiver_and_works_in_read_only_mode(call, orders):
    result = call(*REDRIVE, "--dry-run", "--yes", "--read-only")
    assert (result.status, numbers(orders)) == (0, [])
    assert "6 records (12 B) will be sent to orders." in result.err
    assert "2 subscriptions will receive them: billing, analytics." in result.err


def test_no_match_is_no_failure(call, orders):
    result = call(*REDRIVE, "--grep", "absent", "--yes")
    assert (result.status, result.err) == (0, "No record of orders_dlq matches, so nothing was sent.\n")


@pytest.mark.parametrize(
    ("more", "status", "cause"),
    [
        ((), 2, "--yes"),
        (("--yes", "-f", "(a"), 2, "^"),
        (("--yes", "--to", "ordrs"), 1, "Did you mean orders"),
        (("--yes", "--to", "closed"), 1, "k2tui streams update closed --http"),
    ],
)
def test_what_cannot_work_is_refused_before_the_download(k2, call, more, status, cause):
    k2.add_stream("closed", http={"enabled": False})
    result = call(*REDRIVE, *more)
    assert (result.status, k2.audit.requests["create_subscription"]) == (status, 0)
    assert cause in result.err


def test_a_redrive_into_its_own_source_ends(call, letters):
    result = call("redrive", "-s", "orders_dlq", "--to", "orders_dlq", "--yes")
    assert "it will hold each twice" in result.err
    assert numbers(letters) == [*range(6)] * 2


def test_the_endpoint_is_the_sources_alone(k2, call, orders, letters):
    call("redrive", "-s", letters.id, "--endpoint", k2.endpoint(letters), "--to", orders.id, "--yes")
    assert (len(orders.records()), len(letters.records())) == (6, 6)


def test_the_rate_spaces_the_requests(k2, call, orders):
    began = k2.now_ms()
    call(*REDRIVE, "--rate", "4", "--yes")
    stamps = [stamp for stamp, _, _ in orders.records()]
    assert numbers(orders) == [*range(6)]
    assert min(stamps[4:]) >= began + 1000


def test_an_unknown_outcome_stops_it_with_an_exact_account(k2, call, orders):
    k2.script("produce", 10212)
    result = call(*REDRIVE, "--rate", "4", "--yes")
    assert (result.status, numbers(orders)) == (1, [0, 1, 2, 3])
    assert (
        "Stored: nothing\nMay be stored: 4 records, no. 1 to no. 4\nNot sent: all from no. 5 on" in result.err
    )
    assert "no. 5  2026-09-23T12:00:04.000Z  k2kit-id=id-4" in result.err


def test_ctrl_c_stops_it_with_nothing_in_doubt(spawn, orders, letters):
    letters.append(map(letter, range(6, 100)))
    command = spawn(*REDRIVE, "--rate", "1", "--yes")
    command.wait_until(orders.records)
    assert command.signal(signal.SIGINT).finish().status == 130
    assert f"Not sent: all from no. {len(orders.records()) + 1} on" in command.err
    assert "May be stored" not in command.err


@pytest.mark.parametrize(("answer", "status", "sent"), [("y", 0, 6), ("", 1, 0)])
def test_on_a_terminal_it_asks_and_sends_only_what_it_showed(k2, orders, letters, answer, status, sent):
    with Terminal(REDRIVE, env=k2.env()) as terminal:
        terminal.wait_for("Send 6 records to orders? [y/N]")
        assert letters.names() == []  # given back before the user is asked
        letters.append([letter(6)])
        terminal.press(answer, "enter")
        assert (terminal.wait(), len(orders.records())) == (status, sent)


def test_an_endpoint_is_suggested_only_for_the_stream_that_it_would_cover(k2, call, orders, letters):
    env = k2.env(k2.token_for("consume", "produce"))
    words = ("redrive", "-s", letters.id, "--to", orders.id, "--yes")
    assert "--endpoint" in call(*words, env=env).err
    result = call(*words, "--endpoint", k2.endpoint(letters), env=env)
    assert (result.status, numbers(orders)) == (1, [])
    assert "K2 Config Read" in result.err
    assert "--endpoint" not in result.err
