"""`k2tui sql`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import AsyncExitStack

from rich.cells import cell_len

from k2tui.cli import options, stdout
from k2tui.cli.check import FailIfAny
from k2tui.cli.output import say
from k2tui.cli.progress import ProgressLine
from k2tui.errors import SqlError, UsageError
from k2tui.printable import printable, with_pointer
from k2tui.query import CapturedStream, Workers
from k2tui.query.arrivals import ONLY_PACK
from k2tui.query.sql.answer import SqlAnswer, SqlBasis
from k2tui.query.sql.database import SqlDatabase
from k2tui.query.sql.pattern_columns import span_as_typed
from k2tui.query.sql.results import Cells
from k2tui.query.sql.statement import SqlStatement
from k2tui.query.sql.tables import ALL_RECORDS, MATCHES, SqlTable, sql_tables
from k2tui.scanning.scan import Scan
from k2tui.units import plural

_WIDEST_PADDED = 60  # a longer cell is printed whole, and pushes the rest of its own row along
_ROWS_MEASURED = 1000
_LONG_CELL = 10_000  # rows with such a cell are not kept waiting, since they would take much memory


async def sql(args: Namespace) -> None:
    with FailIfAny(args.fail_if_any, "row") as check:
        await _print_rows(args, check)


async def _print_rows(args: Namespace, check: FailIfAny) -> None:
    form = options.output_form(args)
    if form == "parquet" and stdout.is_terminal():
        raise UsageError("Parquet is not for a terminal.", "Add: > orders.parquet")
    workers = Workers(patience=None, low_priority=not args.file)  # on a file, they do all the work
    stderr = ProgressLine()
    scan = Scan(options.request(args), stderr, workers)
    try:
        async with (
            options.resources() as resources,
            SqlDatabase(resources.scratch, workers, runner=workers) as database,
            AsyncExitStack() as stack,
        ):
            statement = await database.read(args.query, start_loader=bool(args.file))
            streams: list[CapturedStream] = []
            if statement.tables or args.streams or args.all_streams or args.file:
                names = [name for name in statement.tables if name.lower() not in (ALL_RECORDS, MATCHES)]
                _require_input(args, names)
                preparation = ONLY_PACK
                if args.file:
                    preparation = database.preloading(statement, scan.filter)
                streams = await stack.enter_async_context(scan.captured(names, preparation))
            database.clock = scan.now_ms
            database.capture_limit = options.settings(args, saved_token=False).capture_limit
            tables = sql_tables(streams, wanted=scan.filter)
            basis = await stdout.while_open(_answer(database, statement, tables, form, stderr, check))
    except SqlError as error:
        if error.span is None:
            raise
        span = span_as_typed(args.query, error.span)
        raise SqlError(with_pointer(error.message, args.query, *span), error.advice) from None
    finally:
        stderr.erase()
    for sentence in (*basis.notes, basis.undecoded, basis.coverage):
        if sentence:
            say(sentence)
    scan.finish()
    if basis.undecoded and not check.count_found():
        check.doubt = "A record that could not be fully decoded may have given a row."


def _require_input(args: Namespace, names: list[str]) -> None:
    settings = options.settings(args, saved_token=False)
    if not (names or args.all_streams or args.file or settings.stream or settings.endpoint):
        raise UsageError(
            "The query names no stream.", "Name one after FROM, or give -s, --all-streams or --file."
        )


async def _answer(
    database: SqlDatabase,
    statement: SqlStatement,
    tables: dict[str, SqlTable],
    form: str,
    line: ProgressLine,
    check: FailIfAny,
) -> SqlBasis:
    def report(done: int, total: int) -> None:
        if done < total:
            line.show(f"Loading {plural(total, 'record')}, {done / total:.0%}")
        else:
            line.show("Running the query")

    if form == "parquet":
        count, basis = await database.write_parquet(statement, tables, report, stdout.write)
        check.count_found = lambda: count
        return basis
    answer = await database.run(statement, tables, report)
    check.count_found = lambda: answer.count
    line.erase()
    if form == "text":
        await _print_table(answer)
    else:
        for sentence in await answer.write(form, stdout.write):
            say(sentence)
    return answer.basis


async def _print_table(answer: SqlAnswer) -> None:
    """The first rows set the columns' widths, so that any number can be printed."""
    waiting: list[Cells] = [[column.name for column in answer.columns]]
    widths: list[int] = []

    async def flush() -> None:
        rows = [["NULL" if cell is None else printable(cell) for cell in row] for row in waiting]
        if not widths:
            for cells in zip(*rows, strict=True):
                widths.append(min(max(map(cell_len, cells)), _WIDEST_PADDED))
        waiting.clear()
        await stdout.write("".join(_line(row, widths, answer) for row in rows).encode())

    async for _, rows in answer.cell_pieces():
        waiting += rows
        has_long_cell = not widths and any(len(cell or "") > _LONG_CELL for row in rows for cell in row)
        if widths or has_long_cell or len(waiting) > _ROWS_MEASURED:
            await flush()
    await flush()


def _line(cells: Sequence[str], widths: Sequence[int], answer: SqlAnswer) -> str:
    padded = []
    for cell, width, column in zip(cells, widths, answer.columns, strict=True):
        cell_width = len(cell) if cell.isascii() else cell_len(cell)
        padding = " " * (width - cell_width)
        if column.is_number:
            padded.append(padding + cell)
        else:
            padded.append(cell + padding)
    if not answer.columns[-1].is_number:
        padded[-1] = cells[-1]
    return "  ".join(padded) + "\n"
