"""The only way to DuckDB: a connection that reaches no network, and no file but those that it is given.

It is opened only in worker processes, which can be killed and whose memory is not the app's.
"""

import glob
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from k2tui.errors import FileError, K2tuiError, SqlError
from k2tui.printable import printable
from k2tui.query.pool import usable_cores
from k2tui.query.sql.limits import memory_error
from k2tui.query.sql.spelling import sql_text

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SqlConnection: TypeAlias = "DuckDBPyConnection"

MEMORY_LIMIT = 350_000_000  # past this, DuckDB spills to disk
NO_FILES = "A query cannot read or write a file, or reach the network."
_MOST_THREADS = 4  # each takes its share of the memory limit, and cannot spill below it


@contextmanager
def sandbox(
    files: Sequence[str] = (), *, database: str = ":memory:", spill: str = "", alone: bool = False
) -> Iterator[SqlConnection]:
    """Yields a connection that can open `files`, and use the folder `spill` past its memory limit.

    With `alone` it has one thread. Rows then stay in order without `preserve_insertion_order`, which must be
    off for Parquet's row groups to be limited in bytes.
    DuckDB's errors are raised as k2tui's, so that no other process has to import it.
    """
    import duckdb

    allowed = sorted({*files, *map(glob.escape, files)})  # `read_parquet` is given each as a pattern
    threads = 1 if alone else min(_MOST_THREADS, usable_cores())
    try:
        with _connect(database, spill, threads) as connection:
            connection.execute(
                f"""SET allowed_paths = [{", ".join(map(sql_text, allowed))}]::VARCHAR[];
                SET enable_external_access = false;
                SET TimeZone = 'UTC';
                SET enable_progress_bar = false;
                SET parquet_metadata_cache = true;
                SET preserve_insertion_order = {not alone};
                SET errors_as_json = true;
                SET lock_configuration = true"""
            )
            yield connection
    except duckdb.Error as error:
        raise sql_error(error) from None


@contextmanager
def writing_connection() -> Iterator[SqlConnection]:
    """Yields a connection for writing tables' files, which never runs a user's query."""
    import duckdb

    try:
        with _kept_connection().cursor() as connection:
            yield connection
    except duckdb.IOException as error:
        cause = printable(str(error).rpartition(": ")[2])
        raise FileError(f"The SQL tables cannot be written: {cause}.", "Free some disk space.") from None


@cache
def _kept_connection() -> SqlConnection:
    """One connection for all files: a new one for each would make loading a tenth slower."""
    return _connect(":memory:", "", 1)


def _connect(database: str, spill: str, threads: int) -> SqlConnection:
    import duckdb

    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_community_extensions": False,
        "allow_persistent_secrets": False,
        "python_enable_replacements": False,
        "enable_external_file_cache": False,
        "memory_limit": f"{MEMORY_LIMIT}B",
        "temp_directory": spill,
        "threads": threads,
    }
    return duckdb.connect(database, config=config)


def sql_error(error: Exception, query: str = "", offset: int = 0) -> K2tuiError:
    """DuckDB's error as ours. It has a place if it is in `query`, which began at `offset`."""
    text = str(error)
    try:
        details = json.JSONDecoder(strict=False).raw_decode(text, text.find("{"))[0]
        kind, message = details["exception_type"], details["exception_message"]
    except (ValueError, KeyError, TypeError):
        details = {}
        kind, _, message = text.partition(" Error: ")
    if kind == "Out of Memory":
        return memory_error(MEMORY_LIMIT)
    if kind == "Permission":
        message = NO_FILES
    return located_error(message or text, query, details, offset)


def located_error(message: str, query: str, details: dict[str, Any], offset: int = 0) -> SqlError:
    """An error from DuckDB's `message`, at the place that its `details` give."""
    first, *rest = [printable(line.strip()) for line in message.splitlines() if line.strip()] or [""]
    if rest[:1] == ["Candidate functions:"]:
        first, rest = first.removesuffix(" You might need to add explicit type casts."), []
    first = first[:1].upper() + first[1:500].rstrip(".!") + "."
    start, length = json.loads(details.get("location") or f"[{details.get('position', -1)}, 1]")
    return SqlError(first, " ".join(rest)[:500], span=text_span(query, start - offset, length))


def text_span(query: str, start: int, length: int) -> tuple[int, int] | None:
    """A place that DuckDB gives in bytes, as a start and an end in characters. None if not in `query`."""
    data = query.encode()
    if not (query and 0 <= start <= len(data)):
        return None
    return len(data[:start].decode(errors="ignore")), len(data[: start + length].decode(errors="ignore"))
