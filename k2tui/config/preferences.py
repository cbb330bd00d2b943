"""What the app remembers between runs: the theme, filters, and each stream's columns and decoding."""

import json
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec import Struct

from k2tui.config.files import MAX_FILE_BYTES, Paths, changing, parsing, read_text, replace_text
from k2tui.errors import FileError
from k2tui.model import Decoding

MAX_HISTORY = 100


class _Saved(Struct, omit_defaults=True, forbid_unknown_fields=True):
    theme: str | None = None
    filters: dict[str, str] = {}
    columns: dict[str, list[str]] = {}
    decodings: dict[str, Decoding] = {}
    history: list[str] = []
    queries: list[str] = []


class Preferences:
    """Each change is saved at once, and merged with those of any other k2tui that is open.

    Nothing here raises. If the file is damaged or cannot be written, `warn` is called once,
    the file is left as it is, and changes last for this run.
    """

    def __init__(self, paths: Paths, warn: Callable[[FileError], object]) -> None:
        self._path = paths.preferences
        self._warn = warn
        self._saving = True
        self._is_trial = False
        self._saved = _Saved()
        try:
            self._saved = self._read()
        except FileError as error:
            self._stop_saving(error)

    @property
    def theme(self) -> str | None:
        return self._saved.theme

    @property
    def history(self) -> Sequence[str]:
        """The filters that were used, oldest first."""
        return self._saved.history

    @property
    def queries(self) -> Sequence[str]:
        """The SQL queries that were run, oldest first."""
        return self._saved.queries

    @property
    def filters(self) -> Mapping[str, str]:
        """The named filters."""
        return self._saved.filters

    def columns(self, stream_id: str) -> Sequence[str] | None:
        """Returns the chosen columns, or None if the user has never chosen."""
        return self._saved.columns.get(stream_id)

    def decoding(self, stream_id: str) -> Decoding:
        return self._saved.decodings.get(stream_id, Decoding())

    def start_trial(self) -> None:
        """Saves only the theme from now on, so that a look at the demo leaves the rest as it was."""
        self._is_trial = True

    def set_theme(self, theme: str) -> None:
        self._change(lambda saved: setattr(saved, "theme", theme), even_in_trial=True)

    def add_history(self, text: str) -> None:
        if text.strip():
            self._change(lambda saved: setattr(saved, "history", _with_latest(saved.history, text)))

    def add_query(self, text: str) -> None:
        self._change(lambda saved: setattr(saved, "queries", _with_latest(saved.queries, text)))

    def name_filter(self, name: str, text: str) -> None:
        self._change(lambda saved: saved.filters.update({name: text}))

    def forget_filter(self, name: str) -> None:
        self._change(lambda saved: saved.filters.pop(name, None))

    def set_columns(self, stream_id: str, columns: Sequence[str]) -> None:
        self._change(lambda saved: saved.columns.update({stream_id: list(columns)}))

    def forget_columns(self, stream_id: str) -> None:
        self._change(lambda saved: saved.columns.pop(stream_id, None))

    def set_decoding(self, stream_id: str, decoding: Decoding) -> None:
        self._change(lambda saved: saved.decodings.update({stream_id: decoding.unmasked}))

    def _read(self) -> _Saved:
        with parsing(self._path):
            return msgspec.convert(json.loads(read_text(self._path).rstrip() or "{}"), _Saved)

    def _change(self, change: Callable[[_Saved], object], *, even_in_trial: bool = False) -> None:
        change(self._saved)
        if not self._saving or (self._is_trial and not even_in_trial):
            return
        try:
            with changing(self._path):
                latest = self._read()
                change(latest)
                replace_text(self._path, _encode(latest))
            if not self._is_trial:
                self._saved = latest
        except FileError as error:
            self._stop_saving(error)

    def _stop_saving(self, error: FileError) -> None:
        self._saving = False
        self._warn(FileError(error.message, f"{error.advice} Until then, preferences last for one run."))


def _with_latest(history: list[str], text: str) -> list[str]:
    return [*(old for old in history if old != text), text][-MAX_HISTORY:]


def _encode(saved: _Saved) -> str:
    """Returns the file's text. The oldest history is dropped if it would be too large to read back."""
    while True:
        # json, unlike msgspec, can write the lone surrogate of a key or a paste that was not UTF-8.
        text = json.dumps(msgspec.to_builtins(saved), indent=2) + "\n"
        if len(text) <= MAX_FILE_BYTES or not (saved.history or saved.queries):
            return text
        if saved.queries:
            del saved.queries[0]
        else:
            del saved.history[0]
