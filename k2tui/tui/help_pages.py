"""The first page of the help for each screen: what it is for, an example, and which of its keys matter."""

from typing import NamedTuple


class HelpPage(NamedTuple):
    title: str
    about: str
    example: str
    keys: str = ""  # their labels, between spaces. The help takes each one's words from its binding.
    terms: tuple[tuple[str, str], ...] = ()  # a table of anything else, such as the filter language


FIVE_THINGS = (
    ("W", "What changed? It needs no filter, and no open stream"),
    ("/", "Filter the records, as in status>=500 -heartbeat"),
    ("*", "Follow a value, and the ids that it leads to"),
    ("W", "Why? With a filter, what sets its matches apart"),
    ("e S", "Share a post-mortem or the whole investigation, masked"),
)

FILTER_FORMS = (
    ('timeout  "card declined"', "Text anywhere in a record"),
    ("order_id=1001", "A header or a JSON field"),
    ("h:event-type=order.*", "A header only; * is a wildcard"),
    (".items[].qty>=10", "A JSON field only; [] is any element"),
    ("trace-id=*", "It is present"),
    (r"error~time.?out  /5\d\d/", "A regular expression"),
    ("a b   a or b   -c   (a)", "And, or, not, a group"),
    ("since:2h until:03:15", "Time bounds"),
    ("level in (WARN, ERROR)", "Any of the values"),
    ("size:>100k  is:badjson", "Size, or kind of content"),
    ("stream:orders  is:marked", "The record's stream; it is marked"),
)

# The main screen's panes

STREAMS = HelpPage(
    "the streams",
    "These are the account's streams, with their traffic and their worst lag.",
    "You were paged, and have no lead. Press W to see what changed in the last three hours, "
    "and then Enter on a line to see its records.",
    "enter r H 2",
    FIVE_THINGS,
)
SUBSCRIPTIONS = HelpPage(
    "the subscriptions",
    "These are the stream's consumers, and how far behind each one is.",
    "A consumer is stuck. Press Enter on it to see the first record that it has not acked. "
    "Then B starts a new subscription just after that record.",
    "enter C H a D",
)
RECORDS = HelpPage(
    "the records",
    "These are the records that k2tui has read and that match the filter.",
    "Press / and type status>=500. Press W to see what those records have in common, "
    "m to write a note on one, and e to save the notes as a post-mortem.",
    "enter m # i : r X",
    FIVE_THINGS,
)
FILTER = HelpPage(
    "filters",
    "The list narrows as you type. A record must match every term.",
    "status>=500 path~^/api -healthcheck since:30m",
    "tab ↑ enter",
    FILTER_FORMS,
)
RECORD = HelpPage(
    "a record",
    "These are the record's headers and content. The keys act on the header or field under the cursor.",
    "Move to a request's id, and press * to see what became of that request in every stream.",
    "* = - # + y . v V esc",
)
HISTOGRAM = HelpPage(
    "the histogram",
    "This counts the matches over time. The bottom row counts all records, to show if traffic changed too.",
    "Press + and choose the p95 of a duration. Then press b and choose the host, to see which one slowed.",
    "enter backspace + b = - esc",
)

# Answers

CHANGES = HelpPage(
    "what changed",
    "Each line is one change, with the most harmful first. Lines under one time began together, and the "
    "likely cause leads them. The text above the list names what could not be judged.",
    "Press Enter on a line to see its records, or W to see what sets them apart. "
    "Press m to keep the line for the post-mortem.",
    "enter W m a y e",
)
EXPLAIN = HelpPage(
    "what is different",
    "Each line is something that the matches have far more often than the other records, or far less. "
    "Likely causes come before symptoms.",
    "If version=2.1 holds for 98% of the failures and 4% of the rest, press - on it to see the failures "
    "that it does not explain.",
    "enter - y e",
)
TOP = HelpPage(
    "top values",
    "These are a field's commonest values among the matches. With a filter, RATIO says how much commoner "
    "each one is there than among all records.",
    "Press Enter on a host with a high ratio to keep its records, or b to chart each host over time.",
    "enter - i b p y e",
)
DESCRIBE = HelpPage(
    "the fields",
    "These are the headers and fields of the matches, with their types and examples. Type to search them.",
    "Type status and press Enter to see its top values, or press + to make it a column.",
    "enter + = - ctrl+y ctrl+o",
)
PATTERNS = HelpPage(
    "patterns",
    "Messages that differ only in their ids and numbers share a pattern, in which <*> stands for those.",
    "Press o to put the newest patterns first. Press - on a routine one to take it out of the list.",
    "enter - o y e",
)
ANSWER = HelpPage(
    "an answer",
    "Each line stands for some records.",
    "Press Enter on a line to add its filter, or - to leave its records out.",
    "enter - y e",
)
TRAIL = HelpPage(
    "a trail's ids",
    "The timeline has every record that holds one of the followed ids. An id that other trails share, such "
    "as a user's, is left alone.",
    "Press Enter on the user's id to see all that the user did, and again to drop it.",
    "enter y",
)
SQL = HelpPage(
    "SQL",
    "Each open stream is a table of its captured records that match the filter, and `records` has them all. "
    "Fields are columns, and _time is the record's time. The dialect is DuckDB's.",
    "select status, count(*), median(ms) from records group by all",
    "enter tab = space y e r : ctrl+o q",
)
DIFF = HelpPage(
    "comparing records",
    "These are two records side by side: JSON by path, text by line, and binary content by offset.",
    "Mark a request that worked with Space, select one that failed, and press d. Then press u.",
    "u",
)

# The account

HEALTH = HelpPage(
    "health",
    "These are the account's consumers and streams, worst first. LAG counts a consumer's unread records, "
    "and the age is that of the oldest one. A ? means that K2 gave no evidence.",
    "Press Enter on a stuck consumer to see the record at which it stopped.",
    "enter ctrl+r q",
)
CLEAN_UP = HelpPage(
    "cleaning up",
    "k2tui watches the subscriptions' lag, and marks the temporary ones that are shown to be dead. "
    "Deleting one loses its position, and no records.",
    "Wait for the watch to end, unmark any that you know with Space, and press Enter.",
    "space enter",
)

# Forms

REPLAY = HelpPage(
    "reading earlier records",
    "K2 cannot seek, so k2tui passes over older batches to reach your start. The form gives the size and "
    "the list price first.",
    "Type 2h for the last two hours, 03:15 for a time of day, or nothing for all that the stream holds.",
    "enter esc",
)
SHARING = HelpPage(
    "sharing",
    "Saved records open again with `k2tui open`, and Markdown makes a post-mortem of your notes. Masking "
    "replaces the secrets that k2tui recognises with pseudonyms, and may miss some.",
    "Write notes with m, press e, and choose Markdown. For a colleague who wants the records too, press S.",
    "enter esc",
)
REDRIVE = HelpPage(
    "redriving",
    "This sends dead letters to a stream again, without their dead-letter headers. It shows a preview first, "
    "and leaves out the letters that this machine has already sent there.",
    "Filter on k2kit-dlq-error~timeout, press R, and choose the stream that the letters came from.",
    "ctrl+s esc",
)

OF_QUESTIONS = {
    "changes": CHANGES,
    "explain": EXPLAIN,
    "top": TOP,
    "describe": DESCRIBE,
    "patterns": PATTERNS,
}
