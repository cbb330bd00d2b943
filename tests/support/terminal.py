"""A real terminal for tests: a process on a pseudo-terminal, with its screen kept by pyte."""

import os
import re
import struct
import subprocess
import sys
import time
from contextlib import suppress

import pyte
import pytest

_UNIX_ONLY = "a pseudo-terminal needs Unix"
PATIENCE_S = 45
KEYS = {
    "enter": "\r",
    "tab": "\t",
    "shift+tab": "\x1b[Z",
    "escape": "\x1b[27u",  # a bare ESC would join the next key
    "space": " ",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"ctrl+{letter}": chr(code) for code, letter in enumerate("abcdefghijklmnopqrstuvwxyz", 1)},
}
# Run in the child, since preexec_fn is not safe in a process with threads.
_TAKE_TERMINAL = (
    "import fcntl, os, sys, termios\n"
    "fcntl.ioctl(0, termios.TIOCSCTTY, 0)\n"
    "os.execvp(sys.argv[1], sys.argv[1:])"
)
_KITTY_KEYBOARD = re.compile(rb"\x1b\[[<>][0-9]*u|\x1b\[\?[0-9]+\$p")  # pyte would print these


class Terminal:
    """`with Terminal(["-s", "orders"], env=k2.env()) as terminal:` runs k2tui with those arguments."""

    def __init__(self, arguments, *, env=None, size=(100, 30), cwd=None, program=("-m", "k2tui")):
        fcntl = pytest.importorskip("fcntl", reason=_UNIX_ONLY)
        termios = pytest.importorskip("termios", reason=_UNIX_ONLY)
        self.output = b""
        self._has_bug = "-c" in program  # such a program plants one
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self._drawn = 0
        self._text = ""
        self._master, slave = os.openpty()
        os.set_blocking(self._master, False)
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        self.process = subprocess.Popen(
            [sys.executable, "-SIc", _TAKE_TERMINAL, sys.executable, *program, *map(str, arguments)],
            stdin=slave,
            stdout=slave,
            stderr=slave,
            env={**inherited, "TERM": "xterm-256color", "COLORTERM": "truecolor", **(env or {})},
            cwd=cwd,
            start_new_session=True,
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._read()
        self.hang_up()
        try:
            self.process.wait(PATIENCE_S)
        finally:
            self.process.kill()
            self.process.wait()
        assert self._has_bug or b"because of a bug" not in self.output, self.output[-3000:]

    @property
    def text(self):
        """What is on the screen now. `output` has every byte that was written."""
        self._read()
        if self._drawn < len(self.output):
            self._stream.feed(_KITTY_KEYBOARD.sub(b"", self.output[self._drawn :]))
            self._drawn = len(self.output)
            self._text = "\n".join(line.rstrip() for line in self._screen.display)
        return self._text

    @property
    def is_restored(self):
        """Whether the terminal echoes again, shows its cursor, and has left the alternate screen."""
        import termios

        self._read()
        undone = (b"\x1b[?1049h", b"\x1b[?1049l"), (b"\x1b[?25l", b"\x1b[?25h")
        echoes = termios.tcgetattr(self._master)[3] & termios.ECHO
        return bool(echoes) and all(self.output.rfind(do) <= self.output.rfind(undo) for do, undo in undone)

    def type(self, text):
        os.write(self._master, text if isinstance(text, bytes) else text.encode())

    def press(self, *keys):
        self.type("".join(KEYS.get(key, key) for key in keys))

    def wait_for(self, expected):
        """Waits for some text to be on screen, or for a function to return something true."""
        met = expected if callable(expected) else lambda: expected in self.text
        deadline = time.monotonic() + PATIENCE_S
        while not (result := met()):
            assert time.monotonic() < deadline, f"Never saw {expected!r} in:\n{self.text}"
            time.sleep(0.05)
            self._read()
        return result

    def wait(self):
        """The exit status, once the process has ended."""
        self.wait_for(lambda: self.process.poll() is not None)
        self._read()
        return self.process.returncode

    def hang_up(self):
        """Closes the terminal, as when its window is closed: the process gets SIGHUP and its writes fail."""
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def _read(self):
        with suppress(OSError):  # nothing is waiting, or the process has gone
            while self._master is not None and (data := os.read(self._master, 1 << 16)):
                self.output += data
