"""The keys that benchmarks send to the app, and the text by which they know that it has answered."""

from tests.benchmarks.loads import pasted

PAGE_DOWN, ESCAPE, CLEAR_LINE, CLEAR_FILTER = "\x1b[6~", "\x1b[27u", "\x15", "\x0c"

NUMBER = "([0-9][0-9,]*)"
FILTERED = f"Records ─ {NUMBER} of {NUMBER} "
SELECTED = "▸ ([-0-9]{10}T[0-9:.]{12}Z)"  # the time of the row under the cursor
WHOLE = "  "  # follows an answer's summary, unless that goes on to say that it is from a sample
CHANGES = f"{NUMBER} changes? in .*? records"
EXPLAINED = f"against {NUMBER} other records?"


def number_in(text):
    return int(text.replace(",", ""))


def timed_filter(app, text, accept):
    """The seconds and CPU seconds from pasting `text` until `accept(matches)`, once the app is at rest."""
    app.rest(0.2)
    app.type(CLEAR_LINE)
    app.rest(0.5)
    cpu = app.cpu_seconds()
    seconds = app.seconds_for(pasted(text), FILTERED, lambda found: accept(number_in(found[1])))
    return seconds, app.cpu_seconds() - cpu


def new_filter(text):
    """Returns the keys that give a filter, from records that have none."""
    return f"/{pasted(text)}\r"
