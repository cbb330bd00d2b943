"""A regular expression that runs away on a record of many megabytes."""

import gzip
import signal
import threading

import psutil
import pytest

from k2tui.errors import SearchError
from k2tui.filters import regex
from tests.filters.matching import check, record, search
from tests.support.waiting import wait_until

RUNAWAY = r"/[a-z]+\d/"  # the library looks at its clock only once in 256 passes over the text


def bait(size):
    return gzip.compress(b"a" * size + b"!")


def test_a_long_text_is_searched_to_its_end():
    check(r"/\d{3}$/", [gzip.compress(b"a" * 3_000_000 + b"123")], [bait(3_000_000)])


def test_the_search_ends_without_waiting_for_the_library_to_notice(monkeypatch):
    monkeypatch.setattr(regex, "MAX_SECONDS", 0.01)
    monkeypatch.setattr(regex, "_SECONDS_PER_CHARACTER", 0)
    before = set(threading.enumerate())
    with pytest.raises(SearchError, match="takes too long"):
        search(RUNAWAY, [record(bait(1_500_000))])
    still_running = set(threading.enumerate()) - before
    assert still_running
    for thread in still_running:
        thread.join()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_does_not_wait_for_the_search(k2, spawn, number):
    k2.add_stream("orders", [(k2.now_ms() - 1000, bait(19_000_000), {})])
    command = spawn("replay", "-s", "orders", "-f", RUNAWAY)
    process = psutil.Process(command.process.pid)
    command.wait_until(lambda: k2.audit.requests["consume"] and process.cpu_times().user > 1)
    command.signal(number)
    wait_until(lambda: command.status is not None or process.cpu_times().user > 8)
    assert command.status == 128 + number
    assert "takes too long" not in command.err
