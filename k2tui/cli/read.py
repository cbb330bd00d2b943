"""`k2tui tail` and `k2tui replay`: chooses what to print, and in what form."""

import dataclasses
import os
import re
import stat
from argparse import Namespace
from typing import Any

from msgspec.structs import replace

from k2tui.cli import options, stdout
from k2tui.cli.check import FailIfAny
from k2tui.cli.output import print_text
from k2tui.cli.progress import ProgressLine
from k2tui.errors import K2tuiError, UsageError
from k2tui.filters import Field, Filter
from k2tui.query.formats import ContentLines, CsvLines, DecodedLines, LineFormat, SavedLines
from k2tui.questions import QUESTIONS
from k2tui.questions.base import Question
from k2tui.scanning.asking import ask_while_reading
from k2tui.scanning.scan import Scan

_COLUMN = re.compile(r'(?:"(?:[^"\\]|\\.)*"|[^,])+')  # a comma may stand in a quoted name


async def tail(args: Namespace) -> None:
    if args.fail_if_any and not (args.limit or args.timeout):
        args.limit = 1  # or nothing would end it
    with FailIfAny(args.fail_if_any, "matching record") as check:
        await _print_records(args, check, follow=True)


async def replay(args: Namespace) -> None:
    with FailIfAny(args.fail_if_any, "matching record") as check:
        if questions := _questions(args):
            await _print_answers(args, check, questions)
        else:
            await _print_records(args, check, follow=False)


def _questions(args: Namespace) -> list[Question[Any]]:
    """Returns the question that the options ask, once for each of its fields."""
    questions = []
    for registration in QUESTIONS.values():
        given = None if registration.has_own_command else getattr(args, registration.name)
        if given and registration.takes_field:
            questions += [registration.create(field, limit=args.limit) for field in given]
        elif given:
            questions.append(registration.create(limit=args.limit))
    return list(dict.fromkeys(questions))


async def _print_answers(args: Namespace, check: FailIfAny, questions: list[Question[Any]]) -> None:
    from k2tui.cli.answers import labelled, print_answer

    form = options.output_form(args)
    if args.columns or form not in ("text", "json"):
        raise UsageError("That answer is printed only as text or as JSON.", "Leave out --columns and -o.")
    if form == "text" and not args.limit:
        questions = [dataclasses.replace(question, limit=question.text_limit) for question in questions]
    stderr = ProgressLine()
    request = options.request(args)
    if args.count:
        request = replace(request, limit=args.limit)
    scan = Scan(request, stderr)
    check.count_found = lambda: scan.matched
    answers = await stdout.while_open(ask_while_reading(scan, questions))
    for question, answer in zip(questions, answers, strict=True):
        if len(questions) > 1:
            answer = labelled(answer, str(question.subject))
        if form == "text" and question is not questions[0]:
            print_text("")
        print_answer(answer, stderr, as_json=form == "json", shortfall=scan.shortfall)
    _finish(args, check, scan)


async def _print_records(args: Namespace, check: FailIfAny, *, follow: bool) -> None:
    stderr = ProgressLine()
    scan = Scan(replace(options.request(args), follow=follow, limit=args.limit), stderr)
    check.count_found = lambda: scan.matched
    form = line_format(args, scan.filter)
    async with scan.opened():
        await stdout.while_open(scan.write_lines(form, stderr.write_around))
    _finish(args, check, scan)


def _doubt(scan: Scan) -> str:
    """Says why there may be a match among the records that a finished scan did not see."""
    if scan.unsearched:
        return "A record that could not be fully searched may match."
    if not scan.request.follow:
        return ""
    for source in scan.inputs:
        progress = source.snapshot()
        if progress.shortfall or not progress.covered:
            return f"The tail of {source.name} had a gap, or had not caught up when it ended."
    return ""


def _finish(args: Namespace, check: FailIfAny, scan: Scan) -> None:
    scan.finish()
    if not scan.matched:
        check.doubt = _doubt(scan)
    if args.fail_if_empty and not scan.matched:
        raise K2tuiError("No record matched.")


def line_format(args: Namespace, wanted: Filter) -> LineFormat:
    """Returns the form that the options ask for. On a terminal, text highlights what `wanted` finds."""
    output = options.output_form(args)
    columns = [Field.parse(name) for text in args.columns for name in _COLUMN.findall(text) or [text]]
    if output == "csv":
        is_file = stat.S_ISREG(os.fstat(1).st_mode)  # for a spreadsheet; a script would trip over the mark
        return CsvLines(columns=columns, content=not columns, byte_order_mark=is_file)
    if output == "text":
        from k2tui.cli.lines import TextLines

        is_plain = not stdout.is_terminal() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        highlight = None if is_plain else wanted
        return TextLines(headers=args.headers, columns=columns, decode=bool(args.decode), highlight=highlight)
    if columns:
        raise UsageError(f"--columns cannot be used with -o {output}.", "It shapes text lines and CSV.")
    if output == "json":
        return SavedLines()
    if output == "decoded":
        return DecodedLines()
    return ContentLines()
