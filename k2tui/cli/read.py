"""`k2tui tail` and `k2tui replay`: chooses what to print, and in what form."""

import os
import re
import stat
from argparse import Namespace
from collections.abc import Awaitable, Callable

from k2tui.cli import answers, stdout
from k2tui.cli.options import output_form
from k2tui.cli.scan import Scan
from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import Field
from k2tui.query.formats import ContentLines, CsvLines, DecodedLines, LineFormat, SavedLines

_COLUMN = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,])+')  # a comma may stand in a quoted name

_Printer = Callable[[Namespace, Scan], Awaitable[None]]


async def tail(args: Namespace) -> None:
    args.until, args.file = None, []  # only a replay has these options
    await _run(_print_records, args, args.limit, follow=True)


async def replay(args: Namespace) -> None:
    if not (print_answer := _answer_printer(args)):
        await _run(_print_records, args, args.limit)
        return
    if args.columns or output_form(args) not in ("text", "json"):
        raise UsageError("That answer is printed only as text or as JSON.", "Leave out --columns and -o.")
    args.json = output_form(args) == "json"
    await _run(print_answer, args, args.limit if args.count else None)


def _answer_printer(args: Namespace) -> _Printer | None:
    is_asked: dict[_Printer, object] = {
        answers.print_count: args.count,
        answers.print_top_values: args.top,
        answers.print_fields: args.describe,
        answers.print_explanation: args.explain,
        answers.print_patterns: args.patterns is not None,
    }
    return next(filter(is_asked.get, is_asked), None)


async def _run(printer: _Printer, args: Namespace, limit: int | None, *, follow: bool = False) -> None:
    scan = Scan(args, follow=follow, limit=limit, timeout_ms=args.timeout)
    await printer(args, scan)
    scan.finish()
    if args.fail_if_empty and not scan.matched:
        raise K2tuiError("No record matched.")


async def _print_records(args: Namespace, scan: Scan) -> None:
    form = _line_format(args, scan)
    async with scan.opened():
        await stdout.while_open(scan.print(form))


def _line_format(args: Namespace, scan: Scan) -> LineFormat:
    output = output_form(args)
    columns = [Field.parse(name) for text in args.columns for name in _COLUMN.findall(text) or [text]]
    if output == "csv":
        is_file = stat.S_ISREG(os.fstat(1).st_mode)  # for a spreadsheet; a script would trip over the mark
        return CsvLines(columns=columns, content=not columns, byte_order_mark=is_file)
    if output == "text":
        from k2tui.cli.lines import TextLines

        is_plain = not stdout.is_terminal() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        highlight = None if is_plain else scan.filter
        return TextLines(headers=args.headers, columns=columns, decode=bool(args.decode), highlight=highlight)
    if columns:
        raise UsageError(f"--columns cannot be used with -o {output}.", "It shapes text lines and CSV.")
    return SavedLines() if output == "json" else DecodedLines() if output == "decoded" else ContentLines()
