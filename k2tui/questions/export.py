"""Saves an answer's rows to a file."""

import codecs
from pathlib import Path

from k2tui.printable import json_line
from k2tui.query import Exported
from k2tui.query.export import whole_file
from k2tui.query.formats import csv_rows, cut_cells_note
from k2tui.questions.answer import Answer
from k2tui.questions.text import text_rows


def save_answer(answer: Answer, path: Path, *, as_csv: bool, overwrite: bool) -> Exported:
    """Writes the table as CSV, or else what `--json` prints."""
    caveats = list(answer.caveats)
    if as_csv:
        rows = text_rows(answer.unfolded or answer)
        printed = csv_rows([list(column) for column in zip(*rows, strict=True)])
        data = codecs.BOM_UTF8 + printed.data
        if printed.cut:
            caveats.append(cut_cells_note(printed.cut))
    else:
        data = b"".join(map(json_line, answer.rows))
    with whole_file(path, overwrite=overwrite) as file:
        file.write(data)
    return Exported(path, len(answer.rows), len(data), tuple(caveats))
