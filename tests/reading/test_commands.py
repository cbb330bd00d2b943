"""What `tail` and `replay` add to k2kit's: summaries, saved files, colour and progress."""

import gzip
import json
import os
import subprocess
import sys
from unittest.mock import ANY

import pytest

from k2tui.units import iso
from tests.reading.harness import HOUR
from tests.support.terminal import Terminal


@pytest.fixture
def orders(k2):
    start = k2.now_ms() - 100 * HOUR
    records = [
        (
            start + number * HOUR,
            json.dumps({"n": number, "ok": number % 10 > 0}).encode(),
            {"v": f"4.{number % 5}"},
        )
        for number in range(100)
    ]
    return k2.add_stream("orders", records)


def test_count(orders, run):
    assert run("replay", "-s", "orders", "--count", "-f", "ok=false").out == "10\n"


def test_top_sets_the_share_of_the_matches_beside_the_share_of_all(orders, run):
    table = run("replay", "-s", "orders", "--top", "v", "-f", "ok=false or n=1")
    objects = run("replay", "-s", "orders", "--top", "v", "-f", "ok=false or n=1", "--json", "--limit", 1)

    assert [line.split() for line in table.lines[1:3]] == [
        ["4.0", "10", "90.9%", "20", "20.0%", "4.5×"],
        ["4.1", "1", "9.1%", "20", "20.0%", "0.5×"],
    ]
    assert objects.objects == [
        {"value": "4.0", "matches": 10, "total": 20, "cut": False, "filter": 'v="4.0"', "distribution": ANY}
    ]
    assert "1 rarer value" in objects.err


def test_top_of_a_number_gives_its_distribution_and_top_of_text_does_not(orders, run):
    table = run("replay", "-s", "orders", "--top", "n", "-f", "n<=10", "--limit", 1)
    number, text = run("replay", "-s", "orders", "--top", "n", "--top", "ok", "--json", "--limit", 1).objects

    assert len(table.lines) == 2
    assert [" ".join(line.split()) for line in table.err.splitlines()[:4]] == [
        "",
        "OF COUNT MIN P50 P95 P99 MAX MEAN SUM",
        "matches 11 0 5 9.5 9.9 10 5 55",
        "all 100 0 49.5 94.05 98.01 99 49.5 4950",
    ]
    figures = {"count": 100, "min": 0, "p50": 49.5, "p95": 94.05, "p99": 98.01, "max": 99, "mean": 49.5}
    assert number["distribution"]["matches"] == figures | {"sum": 4950, "percentile_error": 0}
    assert "distribution" not in text


def test_a_small_limit_asks_for_no_more_than_it_needs(k2, orders, run):
    assert len(run("replay", "-s", "orders", "--limit", 3).lines) == 3
    assert [json.loads(call.body)["max_records"] for call in k2.audit.calls_to("consume")] == [3]


def test_a_saved_file_is_read_with_no_account(k2, orders, run, tmp_path):
    saved = run("replay", "-s", "orders", "--json")
    (tmp_path / "saved.ndjson").write_bytes(saved.stdout)
    offline = dict.fromkeys(k2.env())

    assert run("replay", "--file", "saved.ndjson", "--json", env=offline).stdout == saved.stdout
    piped = run(
        "replay", "--file", "-", "--json", "--since", "630m", "--limit", 2, stdin=saved.stdout, env=offline
    )
    assert piped.lines == saved.lines[90:92]


def test_records_that_could_not_be_searched_are_counted(k2, run):
    k2.add_stream("orders", [(1, gzip.compress(b"stock gone" * 100)[:-12], {})])

    assert "1 record could not be fully searched" in run("replay", "-s", "orders", "-f", "absent").err


def test_decode_shows_the_decoded_content(k2, run):
    k2.add_stream("orders", [(0, gzip.compress(b"stock gone"), {})])

    assert run("replay", "-s", "orders", "--decode", "auto").out.endswith("  stock gone\n")


def test_retrying_is_told(k2, orders, spawn):
    k2.script("consume", *[10214] * 1000)
    command = spawn("replay", "-s", "orders")
    command.wait_until(lambda: "Retrying: K2 10214" in command.err)
    k2.switches.scripts.clear()

    assert (command.finish().status, len(command.lines)) == (0, 100)


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_colour_and_a_closing_line(k2, orders, no_color):
    k2.switches.batch_records = 10
    hold = k2.hold("delete_subscription")
    arguments = ["replay", "-s", "orders", "-f", "n=7"]
    with Terminal(arguments, env=k2.env() | {"NO_COLOR": no_color}, size=(200, 10)) as terminal:
        terminal.wait_for("100% · 100 records")
        hold.release()
        assert terminal.wait() == 0
        price, record, closing = terminal.text.strip().splitlines()

    assert "to download" in price
    assert record.endswith('Z  {"n": 7, "ok": true}')
    assert "100 records read, 1 matched" in closing
    assert closing.endswith("reached the end of the stream")
    assert (b"\x1b[34m" in terminal.output) is not bool(no_color)


def test_the_closing_line_covers_no_more_than_the_limit_let_through(k2, orders):
    arguments = ["replay", "-s", "orders", "-f", "ok=false", "--limit", "2"]
    with Terminal(arguments, env=k2.env(), size=(200, 10)) as terminal:
        assert terminal.wait() == 0
        _price, *records, closing = terminal.text.strip().splitlines()

    assert len(records) == 2
    assert f" to {iso(orders.records()[10][0] + 1)} " in closing


@pytest.mark.parametrize("options", [["--json"], ["--headers", "-f", "n>50"], ["--top", "v"], ["--count"]])
def test_workers_give_the_same_output_as_the_command_alone(k2, orders, options):
    orders.fill(20_000, orders.records(), k2.now_ms() - HOUR, k2.now_ms())
    k2.switches.batch_records = 1000
    # Each batch waits for the workers, and the last line says whether they were started.
    program = """
import atexit, sys, k2tui.cli, k2tui.query.arrivals as offload
offload._BUSY_SECONDS, offload._BUSY_SHARE = float(sys.argv.pop(1)), 0
run, used = offload.Offload.run, []
async def patient(self, *arguments):
    if self._starting:
        used.append(await self._starting)
    return await run(self, *arguments)
offload.Offload.run = patient
atexit.register(lambda: print(bool(used)))
k2tui.cli.main()
"""

    def lines(seconds):
        command = [sys.executable, "-c", program, seconds, "replay", "-s", "orders", *options]
        return subprocess.check_output(command, env=os.environ | k2.env()).splitlines()

    alone, helped = lines("inf"), lines("-1")

    assert (alone[-1], helped[-1]) == (b"False", b"True")
    assert helped[:-1] == alone[:-1] != []
