"""A stream to work on, and the command run inside the test's own process."""

import json
import os
import sys
import threading
from typing import NamedTuple

import pytest

from k2tui.cli import lifecycle, main
from tests.support.waiting import wait_until


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        return list(map(json.loads, self.out.splitlines()))


def _wait_for_readers(threads_before):
    """A command that stops early leaves the threads that read ahead, which a real exit would end.

    Here they could go on to read descriptor 0 after it has become the next call's input.
    """

    def have_ended():
        # Listed anew each time, since one reader may be starting another.
        new_threads = set(threading.enumerate()) - threads_before
        return not any(thread.name.endswith("(work)") for thread in new_threads)  # `in_thread` names them so

    wait_until(have_ended)


@pytest.fixture
def orders(k2):
    return k2.add_stream("orders")


@pytest.fixture
def call(k2, tmp_path, tmp_path_factory, capfd):
    """Like `run`, at a tenth of the cost. It fails the test on a crash, or if a token is printed."""

    def call(*args, stdin=b"", env=None):
        given = tmp_path_factory.mktemp("stdin") / "in"
        given.write_bytes(stdin.encode() if isinstance(stdin, str) else stdin)
        variables = k2.env() | (env or {})
        own_stdin = os.dup(0)
        threads_before = set(threading.enumerate())
        with pytest.MonkeyPatch.context() as patch, given.open("rb") as file:
            patch.chdir(tmp_path)
            patch.setattr(lifecycle, "_limit_exit", lambda status: None)  # which would end pytest
            patch.setattr(sys, "argv", ["k2tui", *map(str, args)])
            for name, value in variables.items():
                if value is not None:
                    patch.setenv(name, value)
            os.dup2(file.fileno(), 0)
            patch.setattr(sys, "stdin", sys.__stdin__)
            try:
                with pytest.raises(SystemExit) as ending:
                    main()
            finally:
                if given.stat().st_size:
                    _wait_for_readers(threads_before)
                os.dup2(own_stdin, 0)
                os.close(own_stdin)
        outcome = Outcome(ending.value.code, *capfd.readouterr())
        assert "Traceback" not in outcome.err, outcome.err
        assert (variables["CLOUDFLARE_API_TOKEN"] or k2.token).strip() not in outcome.out + outcome.err
        return outcome

    return call
