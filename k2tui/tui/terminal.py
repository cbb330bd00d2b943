"""Textual's Unix driver, mended for a terminal that closes, a stuck event loop and job control."""

import os
import signal
import string
import sys
import termios
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Any, TextIO, cast

from textual.drivers.linux_driver import LinuxDriver
from textual.events import Key
from textual.keys import KEY_NAME_REPLACEMENTS
from textual.message import Message

assert sys.platform != "win32"  # tells mypy to skip this module there

_LOOK_EVERY_S = 0.5
# A terminal that sends only a key's code does not tell its keyboard's layout, so the commonest is assumed.
_SHIFTED = dict(zip("`1234567890-=[]\\;',./", '~!@#$%^&*()_+{}|:"<>?', strict=True))


def _key_name(character: str) -> str:
    """Returns Textual's name for a printable character's key, such as `question_mark`."""
    if character.isalnum():
        return character
    name = unicodedata.name(character, character).lower().replace("-", "_").replace(" ", "_")
    return KEY_NAME_REPLACEMENTS.get(name, name)


_CHARACTERS = {_key_name(character): character for character in f"{string.punctuation} "}


def _as_typed(key: Key) -> Key:
    """Gives a key its character, if the terminal sent only its code, as in `ESC[109;2u` for Shift+M."""
    name = key.key.removeprefix("shift+")
    character = _CHARACTERS.get(name, name)
    if key.character or len(character) != 1 or not character.isprintable():
        return key
    if name != key.key:
        character = _SHIFTED.get(character, character.upper())
    if len(character) != 1:  # the capital of ß is SS
        return key
    return Key(_key_name(character), character)


class _ForgivingFile:
    """Ignores failed writes. They would kill Textual's writer, whose full queue would then block the app."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.fileno = file.fileno

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()


class TerminalDriver(LinuxDriver):
    """Calls `quit`, from a thread of its own, on Ctrl+C and when the terminal has gone."""

    def __init__(self, quit: Callable[[], None], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._quit = quit
        self._file = cast(Any, _ForgivingFile(cast(TextIO, self._file)))
        # A closing terminal sends SIGCONT too, on which Textual starts a second reader that never ends.
        signal.signal(signal.SIGCONT, signal.SIG_DFL)
        signal.signal(signal.SIGTSTP, lambda *_: self._app.call_later(self.suspend_job))
        Thread(target=self._quit_once_closed, daemon=True).start()

    def _quit_once_closed(self) -> None:
        """Not every shell passes SIGHUP on, and `nohup` hides it."""
        while os.isatty(self.fileno):
            time.sleep(_LOOK_EVERY_S)
        self._quit()

    def process_message(self, message: Message) -> None:
        if not isinstance(message, Key):
            super().process_message(message)
        elif message.key == "ctrl+c":
            self._quit()  # at once, and not by way of an event loop that may be stuck
        else:
            super().process_message(_as_typed(message))

    def run_input_thread(self) -> None:
        with suppress(OSError):  # the terminal has closed
            while not self.exit_event.is_set():
                with suppress(UnicodeDecodeError):  # as from a terminal that is set to Latin-1
                    super().run_input_thread()

    def suspend_job(self) -> None:
        """Stops the whole job, as the terminal would, and returns once it is in the foreground again.

        Textual's own way stops only this process, so under `uvx` the shell would never get the terminal.
        """
        with self._app.suspend():
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.killpg(0, signal.SIGTSTP)
            with suppress(termios.error):
                termios.tcdrain(self.fileno)  # after `bg`, this stops the job again
            signal.signal(signal.SIGTSTP, handler)

    def restore(self) -> None:
        """Gives the terminal back from any thread, for an exit that cannot wait for the app."""
        self._disable_mouse_support()
        self.suspend_application_mode()

    def close(self) -> None:
        super().close()
        if not self._app.is_running:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
