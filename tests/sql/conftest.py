"""A database over captures of given contents, on real worker processes."""

import asyncio
import json
from decimal import Decimal

import pytest

from k2tui.filters import EVERYTHING
from k2tui.model import Record
from k2tui.query.sql.database import SqlDatabase
from k2tui.query.sql.tables import SqlTable, sql_tables
from tests.cli.conftest import call
from tests.support.captures import START_MS, filter_of, stream_of, workers

__all__ = ["call", "stream_of", "workers"]


def records_of(*contents, headers=None, start=0):
    """One a second. A content that is not bytes or text is written as JSON."""
    encoded = (content if isinstance(content, bytes | str) else json.dumps(content) for content in contents)
    return [
        Record(
            START_MS + 1000 * number, content.encode() if isinstance(content, str) else content, headers or {}
        )
        for number, content in enumerate(encoded, start)
    ]


class Asker:
    """`await ask(query, streams...)` gives rows as dicts, with exact numbers. `.last` is the whole answer."""

    def __init__(self, database):
        self.database = database
        self.last = None
        self.loaded = 0  # by the last query

    async def __call__(self, text, *streams, matching="", with_origins=False):
        tables = sql_tables(streams, SqlTable(streams, filter_of(matching) if matching else EVERYTHING))
        totals = []
        self.last = await self.database.run(
            await self.database.read(text),
            tables,
            lambda done, total: totals.append(0 if done else total),
            with_origins=with_origins,
        )
        self.loaded = sum(totals)
        pieces = []

        async def write(data):
            pieces.append(data)

        await self.last.write("json", write)
        return [json.loads(line, parse_float=Decimal) for line in b"".join(pieces).splitlines()]

    async def column(self, text, *streams, **options):
        return [next(iter(row.values())) for row in await self(text, *streams, **options)]


@pytest.fixture(scope="module")
def database(tmp_path_factory, workers):
    """Shared, since starting its process would be most of the cost of these tests."""
    shared = SqlDatabase(lambda: tmp_path_factory.mktemp("sql [1]'s"), workers)
    yield shared
    asyncio.run(shared.__aexit__())


@pytest.fixture
def ask(database):
    return Asker(database)
