"""The real `k2tui` command as a subprocess."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.waiting import DEADLINE, wait_until

K2TUI = [sys.executable, "-m", "k2tui"]


class Command:
    """Output goes to files, so it can be read at any time and never blocks the process.

    `stdin` is text, bytes or `subprocess.PIPE`. A value of None in `env` removes that variable.
    Other options go to Popen: pass `stdout=subprocess.PIPE` to read from `process.stdout` yourself.
    """

    def __init__(self, args, folder, *, env, stdin=b"", **options):
        self._files = Path(tempfile.mkdtemp(dir=folder))
        piped = stdin == subprocess.PIPE
        (self._files / "in").write_bytes(
            b"" if piped else stdin.encode() if isinstance(stdin, str) else stdin
        )
        with (
            (self._files / "in").open("rb") as given,
            (self._files / "out").open("wb") as out,
            (self._files / "err").open("wb") as err,
        ):
            self.process = subprocess.Popen(
                [*K2TUI, *map(str, args)],
                env={name: value for name, value in (os.environ | env).items() if value is not None},
                **{"stdin": stdin if piped else given, "stdout": out, "stderr": err} | options,
            )

    @property
    def status(self):
        """The exit status, or None while it runs."""
        return self.process.poll()

    @property
    def stdout(self):
        return (self._files / "out").read_bytes()

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def err(self):
        return (self._files / "err").read_text(encoding="utf-8", errors="replace")

    @property
    def lines(self):
        """The whole lines on stdout so far."""
        return [line.decode() for line in self.stdout.split(b"\n")[:-1]]

    @property
    def objects(self):
        """Those lines, each parsed as JSON."""
        return [json.loads(line) for line in self.lines]

    def wait_until(self, condition):
        """Fails at once, with stderr, if the process ends first."""
        met = []

        def met_or_ended():
            ended = self.status is not None
            met[:] = [condition()]
            return met[0] or ended

        wait_until(met_or_ended)
        assert met[0], f"It ended first: {self!r}"
        return met[0]

    def signal(self, number):
        self.process.send_signal(number)
        return self

    def finish(self, timeout=DEADLINE):
        """Waits for the process to end."""
        self.process.wait(timeout)
        return self

    def close(self):
        with self.process:  # closes its pipes and waits
            self.process.kill()

    def __repr__(self):
        return f"<k2tui {self.process.args[len(K2TUI) :]} status={self.status} stderr={self.err[-2000:]!r}>"
