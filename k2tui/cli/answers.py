"""Prints an answer: its rows on stdout, and all that the user must know about them on stderr."""

from msgspec.structs import replace

from k2tui.cli.output import print_json, print_text
from k2tui.cli.progress import ProgressLine
from k2tui.printable import aligned_table
from k2tui.query.distribution import summary_table
from k2tui.questions.answer import Answer, CellKind
from k2tui.questions.text import answer_text


def print_answer(answer: Answer, stderr: ProgressLine, *, as_json: bool, shortfall: str = "") -> None:
    """Leaves out the caveats that were said during the read, and `shortfall`, which the exit reports."""
    if as_json:
        print_json(answer.rows)
    elif text := answer_text(answer):
        print_text(text)

    if answer.distributions and not as_json:  # on stderr, so that stdout is one table whatever the values are
        summaries = {name: numbers.summary() for name, numbers in answer.distributions.items()}
        figures = [[cell.replace(",", "") for cell in row] for row in summary_table(summaries)]
        stderr.say("\n" + aligned_table(figures))
    if not answer.rows and answer.why_empty:
        stderr.say(answer.why_empty)
    elif answer.rows and stderr.is_watched:
        stderr.say(f"{answer.summary}.")
    for caveat in answer.caveats:
        if caveat != shortfall:
            stderr.say_once(caveat)
    if answer.is_cut:
        stderr.say_once("--limit sets how many are shown.")


def labelled(answer: Answer, field: str) -> Answer:
    """Returns one of several fields' answers, with the field's name in its heading and in each JSON row."""
    columns = list(answer.columns)
    first_text = [column.kind for column in columns].index(CellKind.TEXT)
    columns[first_text] = replace(columns[first_text], title=field)
    table = [replace(row, data=row.data and {"field": field, **row.data}) for row in answer.table]
    return replace(answer, columns=columns, table=table)
