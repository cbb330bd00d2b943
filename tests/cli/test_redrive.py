"""`k2tui redrive`."""

import json
import random
import re
import shutil
import signal
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from k2tui.account.origins import OriginKeys, new_id
from k2tui.config import Paths
from k2tui.model import Record
from tests.support.terminal import Terminal
from tests.support.waiting import wait_until

REDRIVE = ("redrive", "-s", "orders_dlq", "--to", "orders")
FROM_FILE = ("redrive", "--file", "letters", "--to", "orders")
NOON_MS = 1_790_164_800_000
IDS_IN_DOUBT = ["f38dc226ab544e9b0e27c54c84ef2d74", "1bfbfd6ae8f4100e763bb64b4bf932c1"]  # in ledger_v1.sql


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


def test_the_preview_names_its_filter(call):
    assert "\nNo filter is applied.\n" in call(*REDRIVE, "--dry-run").err
    result = call(*REDRIVE, "-f", "k2kit-dlq-error~time", "--header", "kind=order", "--dry-run")
    assert "\nFilter: k2kit-dlq-error~time --header kind=order\n" in result.err


def test_no_match_is_no_failure(call, orders):
    result = call(*REDRIVE, "--grep", "absent", "--yes")
    why, outcome = result.err.splitlines()
    assert (result.status, outcome) == (0, "No record of orders_dlq matches, so nothing was sent.")
    assert why.startswith("No matches. The content is binary")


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
    result = call(*(REDRIVE[:3] if "--to" in more else REDRIVE), *more)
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


def ids(stream):
    return [headers["k2kit-id"] for _, _, headers in stream.records()]


def save(call, tmp_path, mend=lambda line: line):
    lines = call("replay", "-s", "orders_dlq", "--json").objects
    (tmp_path / "letters").write_text("".join(json.dumps(mend(line)) + "\n" for line in lines))


def test_a_second_redrive_sends_only_what_is_new_and_again_sends_all_under_fresh_ids(
    k2, call, orders, letters
):
    call(*REDRIVE, "-f", "k2kit-dlq-error=timeout", "--yes")
    second = call(*REDRIVE, "--yes", "--json")
    assert numbers(orders) == [1, 3, 5, 0, 2, 4]
    assert "Left out: 3 that" in second.err
    assert {"to_send": 3, "left_out": 3, "stored": 3, "not_sent_from": None}.items() <= second.objects[
        0
    ].items()
    third = call(*REDRIVE, "--yes")
    assert (third.status, len(orders.records())) == (0, 6)
    assert "--again" in third.err
    call(*REDRIVE, "--again", "--yes")
    assert len(set(ids(orders))) == 12
    staging = k2.add_stream("staging")
    call("redrive", "-s", "orders_dlq", "--to", "staging", "--yes")
    assert numbers(staging) == [*range(6)]


def test_copies_share_one_new_id_and_identical_letters_are_each_sent_once(k2, call, orders):
    stamp, content, headers = letter(0)
    twins = k2.add_stream("twins", [letter(0), (stamp, b"\xff7", {}), (stamp, b"\xff7", {})])
    call("redrive", "-s", "twins", "--to", "orders", "--yes")
    twins.append([(stamp, b"\xff7", {}), (stamp + 9, content, headers | {"k2kit-dlq-attempts": "6"})])
    call("redrive", "-s", "twins", "--to", "orders", "--yes")
    assert numbers(orders) == [0, 7, 7, 7, 0]
    assert (ids(orders)[0], len(set(ids(orders)))) == (ids(orders)[4], 4)


@pytest.mark.parametrize("first", [(), ("--again",)])
def test_a_resume_sends_the_rest_and_those_in_doubt_under_the_same_ids(k2, call, orders, letters, first):
    letters.append([(NOON_MS + 1000 * n, b"\xff%d" % n + b" " * 900_000, {}) for n in range(6, 18)])
    if first:
        call(*REDRIVE, "--yes")
    before = len(orders.records())
    k2.switches.write_rate = 0
    k2.script("produce", None, 10212)
    assert call(*REDRIVE, *first, "--yes").status == 1
    resumed = call(*REDRIVE, "--yes")
    assert "may have stored 4 of them" in resumed.err
    assert numbers(orders)[before:] == [*range(14), *range(10, 18)]
    new = ids(orders)[before:]
    assert (new[10:14], len(set(ids(orders)))) == (new[14:18], before + 18)


def test_a_refused_request_is_not_remembered(k2, call, orders):
    assert call(*REDRIVE, "--yes", env=k2.env(k2.token_for("read", "consume"))).status == 1
    assert "doubt" not in call(*REDRIVE, "--yes").err
    assert numbers(orders) == [*range(6)]


def test_a_request_that_is_refused_after_one_was_stored_goes_on_resuming(k2, call, orders):
    k2.script("produce", None, 10204)
    assert call(*REDRIVE, "--rate", "5", "--yes").status == 1
    assert numbers(orders) == [*range(5)]
    assert call(*REDRIVE, "--yes", "--json").objects[0]["in_doubt_before"] == 0
    assert numbers(orders) == [*range(6)]


def test_killed_at_random_it_sends_each_letter_once_but_for_those_it_reports(k2, spawn, run, orders, letters):
    letters.append(
        [(NOON_MS + n, b"\xff%d" % n + b" " * 120_000, {"k2kit-id": f"{n}"}) for n in range(6, 200)]
    )
    k2.switches.write_rate = 0
    luck, reported = random.Random(7), 0
    for _ in range(4):
        requests = k2.audit.requests["produce"] + 1
        command = spawn(*REDRIVE, "--yes")
        wait_until(lambda: k2.audit.requests["produce"] >= requests or command.status is not None)  # noqa: B023
        time.sleep(luck.random() ** 2 / 10)
        command.signal(signal.SIGKILL).finish()
        reported += sum(map(int, re.findall(r"may have stored (\d+)", command.err)))
    last = run(*REDRIVE, "--yes", "--json")
    reported += last.objects[0]["in_doubt_before"]
    assert (last.status, sorted(set(numbers(orders)))) == (0, [*range(200)])
    assert len(orders.records()) - 200 <= reported
    assert len(set(ids(orders))) == 200


def test_two_at_once_send_each_letter_once(k2, spawn, orders):
    hold = k2.hold("produce")
    first = spawn(*REDRIVE, "--yes")
    first.wait_until(hold.reached.is_set)
    second = spawn(*REDRIVE, "--yes", "--json")
    second.wait_until(lambda: "Waiting for another redrive" in second.err)
    hold.release()
    assert (first.finish().status, second.finish().status, numbers(orders)) == (0, 0, [*range(6)])
    assert {"left_out": 6, "in_doubt_before": 0}.items() <= second.objects[0].items()


def test_letters_that_a_killed_redrive_leaves_in_doubt_after_the_preview_are_reported(k2, spawn, orders):
    first_hold, second_hold = k2.hold("produce"), k2.hold("produce")
    first = spawn(*REDRIVE, "--rate", "2", "--yes")
    first.wait_until(first_hold.reached.is_set)
    second = spawn(*REDRIVE, "-f", "since:2026-09-23T12:00:02Z", "--yes", "--json")
    second.wait_until(lambda: "Waiting for another redrive" in second.err)
    assert "doubt" not in second.err
    first_hold.release()
    first.wait_until(second_hold.reached.is_set)
    first.signal(signal.SIGKILL).finish()
    second_hold.release()
    assert (second.finish().status, second.objects[0]["in_doubt_before"]) == (0, 2)
    assert "may have stored 2 of them" in second.err
    assert (numbers(orders), len(set(ids(orders)))) == ([0, 1, 2, 3, 2, 3, 4, 5], 6)


def test_a_mended_letter_is_known_by_its_origin(call, orders, tmp_path):
    save(
        call, tmp_path, lambda line: line | {"content": "/zg=", "headers": line["headers"] | {"kind": "new"}}
    )
    first = call(*FROM_FILE, "-f", "k2kit-id=id-2", "--drop-header", "kind", "--yes")
    assert "cannot be told" not in first.err
    assert orders.records()[0][1:] == (b"\xff8", {"k2kit-id": ids(orders)[0], "k2tui-original-id": "id-2"})
    assert "Left out: 1 that" in call(*REDRIVE, "--yes").err
    save(call, tmp_path, lambda line: line | {"content": "/zk="})
    assert "Nothing is left to send" in call(*FROM_FILE, "--yes").err
    assert numbers(orders) == [8, 0, 1, 3, 4, 5]
    call(*FROM_FILE, "--again", "--yes")
    assert (numbers(orders)[6:], len(set(ids(orders)))) == ([9] * 6, 12)


def test_the_preview_says_when_the_origin_of_a_files_letters_cannot_be_told(call, letters, tmp_path):
    letters.append([(NOON_MS + 9000, b"no id", {}), (NOON_MS + 9000, b"blank id", {"k2kit-id": " "})])
    save(call, tmp_path)
    assert "The origin of 2 of them cannot be told" in call(*FROM_FILE, "--dry-run").err
    assert "cannot be told" not in call(*REDRIVE, "--dry-run").err


def test_every_machine_gives_a_letter_the_same_new_id_for_one_destination(
    k2, call, orders, letters, tmp_path
):
    letters.append([(NOON_MS + 9000, b"\xff7", {})] * 2)
    save(call, tmp_path)
    call(*REDRIVE, "--yes")
    call(*FROM_FILE, "--yes", env={"XDG_STATE_HOME": str(tmp_path / "colleague")})
    assert (ids(orders)[8:], len(set(ids(orders)))) == (ids(orders)[:8], 8)
    staging = k2.add_stream("staging")
    call("redrive", "-s", "orders_dlq", "--to", "staging", "--yes")
    assert len({*ids(staging), *ids(orders)}) == 16


def test_the_new_id_never_changes_between_releases():
    destination = "0123456789abcdef0123456789abcdef"
    bare = Record(NOON_MS, b"bare", {"b": "2", "a": "1"})
    keys = OriginKeys().next_keys([Record(*letter(0)), bare, bare], ())
    assert [key.hex() for key in keys] == [
        "e20767f765ff9b0a277d0d558cc19909",
        "07ad4c4a228d31408935c9798d63e6e8",
        "9e3b5568ef9d4aa91caec61e10239ae2",
    ]
    assert new_id("id-0", keys[0], destination, b"") == "2825a8be18e093708663463d3a0754f1"
    assert new_id("", keys[2], destination, b"") == "32f17dfa77c5eabb4271a0a4e68cdba4"


def test_a_letter_that_dies_again_is_a_new_letter_and_keeps_its_first_id(call, orders, letters):
    call(*REDRIVE, "--yes")
    for death in (1, 2):
        _, content, headers = orders.records()[-1]
        letters.append([(NOON_MS + 10_000 * death, content, headers | {"k2kit-dlq-error": "again"})])
        call(*REDRIVE, "--yes")
        assert orders.records()[-1][2]["k2tui-original-id"] == "id-5"
    assert (numbers(orders)[5:], len(set(ids(orders)))) == ([5, 5, 5], 8)


@pytest.mark.parametrize("bad", ['{"order":1}\n', "plain text\n"])
def test_a_file_that_is_not_all_saved_records_sends_nothing(call, orders, tmp_path, bad):
    save(call, tmp_path)
    for text in (bad, (tmp_path / "letters").read_text() + bad):
        result = call("redrive", "--file", "-", "--to", "orders", "--yes", stdin=text)
        assert (result.status, orders.records()) == (1, [])
        assert "not a saved record" in result.err


def test_the_preview_says_what_the_window_leaves_out_and_which_header_is_not_there(call):
    result = call(*REDRIVE, "-f", "until:2026-09-23T12:00:05Z", "--drop-header", "Kind", "--dry-run")
    assert "leaves out any dead letters from 2026-09-23T12:00:05.000Z on" in result.err
    assert "None of them has a header 'Kind'" in result.err
    assert "leaves out" not in call(*REDRIVE, "--dry-run").err


def test_the_ledger_holds_nothing_of_a_letter_and_one_that_cannot_be_used_stops_the_redrive(call, orders):
    call(*REDRIVE, "--yes")
    ledger = Paths.default().ledger
    assert not re.search(rb"id-[0-5]|timeout|bad json", ledger.read_bytes())
    with closing(sqlite3.connect(ledger)) as database:
        database.execute("pragma user_version = 3")
    assert "later k2tui" in call(*REDRIVE, "--again", "--yes").err
    ledger.write_text("damaged" * 100)
    assert "move it away" in call(*REDRIVE, "--yes").err
    assert len(orders.records()) == 6


def install_version_1_ledger(source, destination):
    """With no `source`, its letters were sent from a file."""
    dump = Path(__file__).with_name("ledger_v1.sql").read_text()
    dump = dump.replace("SOURCE", source.id if source else "").replace("DESTINATION", destination.id)
    Paths.default().ledger.parent.mkdir(parents=True)
    with closing(sqlite3.connect(Paths.default().ledger)) as database:
        database.executescript(dump)


def test_a_ledger_of_the_first_format_still_resumes_under_the_same_ids(k2, call, orders, letters, tmp_path):
    install_version_1_ledger(letters, orders)
    k2.script("produce", 10212)
    first = call(*REDRIVE, "--yes", "--json")
    assert {"left_out": 2, "in_doubt_before": 2, "in_doubt": 4}.items() <= first.objects[0].items()
    assert "May have been sent" not in first.err
    assert (numbers(orders), ids(orders)[:2]) == ([2, 3, 4, 5], IDS_IN_DOUBT)
    # The ledger now knows those four by their origin, so they keep their ids even when they are mended.
    save(call, tmp_path, lambda line: line | {"content": "/zk="})
    call(*FROM_FILE, "-f", "since:2026-09-23T12:00:02Z", "--yes")
    assert (numbers(orders)[4:], ids(orders)[4:]) == ([9] * 4, ids(orders)[:4])
    assert "Nothing is left to send" in call(*REDRIVE, "--yes").err


def test_the_preview_warns_of_mended_letters_in_the_times_of_a_first_format_row(
    call, orders, letters, tmp_path
):
    install_version_1_ledger(letters, orders)
    save(call, tmp_path)
    assert "May have been sent" not in call(*FROM_FILE, "--dry-run").err
    save(call, tmp_path, lambda line: line | {"content": "/zk="})
    assert "May have been sent already: 4 of them" in call(*FROM_FILE, "--dry-run").err


def test_it_also_warns_if_the_first_format_row_was_of_a_mended_file(k2, call, orders):
    install_version_1_ledger(None, orders)
    k2.add_stream("unmended", [letter(number, kind="broken") for number in range(6)])
    result = call("redrive", "-s", "unmended", "--to", "orders", "--dry-run")
    assert "May have been sent already: 4 of them" in result.err


def test_it_still_gives_its_account_when_the_captures_folder_is_deleted(k2, spawn, orders):
    hold = k2.hold("produce")
    command = spawn(*REDRIVE, "--rate", "4", "--yes")
    command.wait_until(hold.reached.is_set)
    shutil.rmtree(Paths.default().captures)
    command.signal(signal.SIGINT)
    hold.release()
    assert command.finish().status == 130
    assert "Stored: 4 records, no. 1 to no. 4\nNot sent: all from no. 5 on" in command.err


def test_nothing_is_sent_from_a_read_that_may_have_missed_letters(k2, call, orders, letters):
    k2.switches.batch_records = 3
    k2.script("consume", None, 10215)
    result = call(*REDRIVE, "--yes")
    assert (result.status, numbers(orders)) == (1, [])
    assert "Nothing was sent" in result.err
