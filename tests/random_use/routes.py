"""The places that random use must reach, and the keys that lead to those that chance alone would miss.

A route is a list of bursts, each of words: a key's name, or text to paste if it starts with `>`.
An empty burst waits a little for an answer.
"""

from k2tui.tui.screens.answer import AnswerDialog
from k2tui.tui.screens.help import HelpDialog
from k2tui.tui.screens.sql.guides import TemplateList

_HOME = ["escape", "escape", "escape"]


def _filter(text):
    return ["/", "ctrl+u", f">{text}", "enter"]


def _palette(words):
    return ["ctrl+p", f">{words}", "enter"]


ROUTES = {
    "What changed": [_HOME, ["ctrl+l", "W"], ["ctrl+s"], []],
    "a change's records": [_HOME, ["ctrl+l", "W"], ["ctrl+s"], [], ["m"], ["enter"]],
    "explain": [_HOME, _filter("kind=failed"), ["W"], [], []],
    "describe": [_HOME, ["#"], []],
    "top": [_HOME, ["#"], [">ms", "enter"], []],
    "patterns": [_HOME, ["M"], []],
    "an answer's export": [_HOME, ["ctrl+l", "M"], [], ["e"]],
    "a trail": [_HOME, _filter("req_70007"), ["*"], ["enter"]],
    "a trail's ids": [_HOME, _filter("req_70007"), ["*"], ["enter"], _HOME, [], ["*"]],
    "help": [["f1"]],
    "masking": [_HOME, ["X"]],
    "extraction": [_HOME, _palette("extract fields"), [">after (?P<wait>[0-9]+)"]],
    "extracted fields": [_HOME, _palette("extract fields"), [">(?P<word>[a-z]+)", "enter"], []],
    "the bell": [_HOME, _palette("ring when")],
    "SQL's templates": [_HOME, [":"], ["ctrl+o"], []],
    "a template's rows": [_HOME, [":"], ["ctrl+o"], [], ["down", "enter"], []],
    "notes": [_HOME, ["m"], [">seen here", "enter"], _palette("list the notes")],
    "resuming": [_HOME, ["m"], [">seen here", "enter"], [], ["ctrl+c"]],
}

REQUIRED_PLACES = {
    *("ChangesQuestion", "ExplainQuestion", "DescribeQuestion", "TopQuestion", "PatternsQuestion"),
    *("AccountChangesDialog", "AnswerExportDialog", "ExtractionDialog", "HelpDialog", "TrailDialog"),
    *("SqlScreen", "templates", "trail", "masking", "extracted fields", "bell", "resumed"),
}


def events_of(words):
    return [("paste", word[1:]) if word[0] == ">" and word[1:] else ("key", word) for word in words]


def awaits_an_answer(app):
    return isinstance(app.screen, AnswerDialog) and not app.screen.table.items


def places_in(app):
    """Returns the screen that the app shows, and the modes that it is in."""
    screen, workspace = app.screen, app._workspace
    places = [type(screen).__name__]
    if isinstance(screen, AnswerDialog) and not awaits_an_answer(app):
        places.append(type(screen.question).__name__)
    if isinstance(screen, HelpDialog):
        places.append(f"help on {type(app.screen_stack[-2]).__name__}")
    modes = {
        "templates": isinstance(app.focused, TemplateList),
        "trail": workspace.view and workspace.view.trail,
        "masking": workspace.masking,
        "extracted fields": any(feed.decoding.extract for feed in workspace.feeds),
        "bell": workspace.bell,
        "resumed": app._launch.resumed,
    }
    return places + [mode for mode, is_on in modes.items() if is_on]
