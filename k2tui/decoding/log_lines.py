"""Finds the fields that a line of a log has by its layout: a level and a message, or a request."""

import re

_LOG_FIELDS = ("level", "message", "host", "program")
_REQUEST_FIELDS = ("client", "user", "method", "path", "protocol", "status", "bytes", "referer", "user_agent")
# The new name of a parameter, such as `?status=open`, whose own name is that of a field of the request.
PARAMETER_NAMES = {name: f"query_{name}" for name in _REQUEST_FIELDS}
# The fields that a line can have although their names are not in it.
LAYOUT_FIELDS = frozenset([*_LOG_FIELDS, *_REQUEST_FIELDS, *PARAMETER_NAMES.values()])
CODED_LEVEL_FIRST_BYTES = b"IWEF<"  # of lines in which a letter or a number may stand for the level

Spans = dict[str, tuple[int, int]]  # where the value of each field stands

_IN_QUOTES = r'(?:[^"\\\n]++|\\.)*+'
_ACCESS = re.compile(
    rf"""(?:\S++[ ]){{0,8}}?  # a virtual host, or what syslog put in front
    (?P<client>\S++)[ ]\S++[ ](?P<user>\S++)[ ]\[[^\]\n]{{8,40}}\][ ]
    "(?:(?P<method>[A-Z]++)[ ](?P<path>(?:[^\s"?\\]++|\\.)++)(?:[^\s"\\]++|\\.)*+
        (?:[ ](?P<protocol>[A-Z]++/[0-9.]++))?
      |{_IN_QUOTES})"
    [ ](?P<status>[0-9]{{3}})[ ](?P<bytes>[0-9]++|-)
    (?:[ ]"(?P<referer>{_IN_QUOTES})"[ ]"(?P<user_agent>{_IN_QUOTES})")?""",
    re.VERBOSE,
)

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = rf"""(?:[0-9]{{1,4}}+[-/.](?:[0-9]{{1,2}}+|{_MONTH})(?:[-/.][0-9]{{1,4}}+)?
    | (?:[A-Z][a-z]{{2}},?[ ])?(?:{_MONTH}[ ]++[0-9]{{1,2}}+|[0-9]{{1,2}}+[ ]{_MONTH})(?:,?[ ][0-9]{{4}})?)"""
_CLOCK = r"[0-9]{1,2}+:[0-9]{2}(?::[0-9]{2})?+(?:[.,:][0-9]++)?+(?:[ ]?[AP]M\b)?+"
_ZONE = r"(?:Z|[ ]?[-+][0-9]{2}:?[0-9]{2}\b|[ ](?:UTC|GMT|[A-Z]{1,2}[SD]?T)\b(?<!CRIT))"
_TIME = rf"(?:{_DATE}(?:,?[ ]++|[T:_-]))?{_CLOCK}{_ZONE}?+"
_STAMP = re.compile(rf"\[{_TIME}(?:[ ][0-9]{{4}})?\]:?|{_TIME}:?(?=[\s\[|])", re.VERBOSE)
_NUMERIC_STAMP = re.compile(r"[0-9][0-9.]{5,}+(?=\s)")  # such as an epoch: it counts only before a level

_LEVEL = """(?:TRACE|DEBUG|INFO(?:RMATION)?|NOTICE|WARN(?:ING)?|ERROR|SEVERE|CRIT(?:ICAL)?|FATAL|PANIC|ALERT
    |EMERG|TRC|DBG|INF|WRN|ERR|FTL)"""
_BRACKETED = r"\[(?:[^\[\]\n]++|\[[^\[\]\n]*+\])*+\]"
_GAP = r"[ \t]++(?:[-|:][ \t]++)?+|\|"
# A thread, a process id or a logger's name may come before the level. Of plain words, only one may.
_NOT_A_WORD = rf"(?:{_BRACKETED}|[^\W\d]*+[\d.:/_-][^\s|]*+)"
_LEVEL_IN_HEADER = re.compile(
    rf"""(?:{_GAP})?+ (?:{_NOT_A_WORD}(?:{_GAP})?+){{0,4}}? (?:\w++(?:{_GAP}))??
    (?: [\[<(][ ]*+(?:\w++:)?(?P<bracketed>(?i:{_LEVEL}))[ ]*+[\]>)]:?
      | (?:\w++\.)?(?P<capitals>{_LEVEL})(?::|(?=[\s\[|]|\Z))
      | (?P<any_case>(?i:{_LEVEL}))(?::(?=\s)|(?=\t|[ ][ |-])) )""",
    re.VERBOSE,
)
_LEVEL_FIRST = re.compile(
    rf"""(?:{_BRACKETED}[ ]*+){{0,3}}?
    (?: [\[<][ ]*+(?P<bracketed>(?i:{_LEVEL}))[ ]*+[\]>]:?
      | (?P<capitals>{_LEVEL})(?::[\w.]++:(?!//)|:|(?=[\s\[|]))  # Python's default is LEVEL:logger:message
      | (?P<any_case>(?i:{_LEVEL})):(?=\s) )""",
    re.VERBOSE,
)
_LOGGER = r"[^\W\d][\w$]*+(?:(?:\.|::?)[\w$<>]++)++(?<!Exception)(?<!Error)"
_BEFORE_MESSAGE = re.compile(
    rf"""(?:(?:{_GAP})?+
      (?: {_BRACKETED}(?:[ ]++[\w.$]++(?=[ ]++[-:][ ])|:)?(?=\s++\S)
        | {_TIME}(?=\s)
        | [0-9]++(?:[ ]---|\#[0-9]++:)  # a process id
        | [\w./-]+\.[a-z]{{1,4}}:[0-9]++(?::(?=[ ])|(?=\t|[ ]>))(?:[ ]>)?  # a source file and line
        | {_LOGGER}(?::(?=[ ])|(?=[ ]++[-:|][ ]|\t))
      )){{0,6}}+
    (?:{_GAP})?+""",
    re.VERBOSE,
)

_GLOG = re.compile(r"([IWEF])[0-9]{4,8} [0-9:.]{8,}+ ++[0-9]++ [^\s\]]++\] ?")
_GLOG_LEVELS = {"I": "INFO", "W": "WARNING", "E": "ERROR", "F": "FATAL"}

_PRIORITY = re.compile(r"<([0-9]{1,3})>")
_SYSLOG_LEVELS = ("EMERG", "ALERT", "CRIT", "ERROR", "WARNING", "NOTICE", "INFO", "DEBUG")
_SYSLOG_5424 = re.compile(rf"1 \S++ (?P<host>\S++) (?P<program>\S++) \S++ \S++ (?:-|(?:{_BRACKETED})++) ?")
_SYSLOG_SOURCE = re.compile(r" (?P<host>[\w.-]++) (?P<program>[\w./()-]++)(?P<pid>\[[0-9]++\])?: ")


def request_fields(line: str) -> dict[str, str]:
    """Returns the fields of a line in the common or combined format of access logs. `-` is no value."""
    found = _match_request(line)
    if found is None:
        return {}
    return {name: value for name, value in found.groupdict().items() if value and value != "-"}


def log_fields(text: str) -> dict[str, str]:
    """Returns the level and the message of text that starts with a time or a level.

    A level is kept as it is written. Only glog's letter and syslog's number are spelled out.
    """
    fields = {name: text[start:end] for name, (start, end) in _log_spans(text).items()}
    level = fields.get("level", "")
    if level.isdigit():
        fields["level"] = _SYSLOG_LEVELS[int(level) % len(_SYSLOG_LEVELS)]
    elif level in _GLOG_LEVELS:
        fields["level"] = _GLOG_LEVELS[level]
    return fields


def layout_spans(text: str) -> Spans:
    """Returns where the values of `request_fields` or else `log_fields` stand."""
    if found := _match_request(text):
        return {name: found.span(name) for name in request_fields(text)}
    return _log_spans(text)


def _match_request(line: str) -> re.Match[str] | None:
    if '] "' not in line:
        return None
    return _ACCESS.match(line)


def _log_spans(text: str) -> Spans:
    spans: Spans = {}
    header_end = _read_header(text, spans)
    start, end = len(text) - len(text[header_end:].lstrip()), len(text.rstrip())
    if header_end and start < end:
        spans["message"] = start, end
    return spans


def _read_header(text: str, spans: Spans) -> int:
    """Adds the header's fields to `spans`, and returns where it ends. That is 0 if there is none."""
    if glog := _GLOG.match(text):
        spans["level"] = glog.span(1)
        return glog.end()
    position = 0
    if priority := _PRIORITY.match(text):
        spans["level"] = priority.span(1)
        position = priority.end()
        if source := _SYSLOG_5424.match(text, position):
            return _read_syslog(text, source, spans)
    if stamp := _STAMP.match(text, position):
        position = stamp.end()
        source = _SYSLOG_SOURCE.match(text, position)
        if source and _is_syslog(stamp[0], source):
            return _read_syslog(text, source, spans)
        level = _LEVEL_IN_HEADER.match(text, position)
    elif stamp := _NUMERIC_STAMP.match(text, position):
        level = _LEVEL_IN_HEADER.match(text, stamp.end())
    else:
        level = _LEVEL_FIRST.match(text, position)
    if level:
        spans["level"] = level.span(level.lastgroup or 0)
        position = level.end()
    if not position:
        return 0
    return _message_start(text, position)


def _is_syslog(stamp: str, source: re.Match[str]) -> bool:
    """Any two words and a colon look like a host and a program, so it takes syslog's date or a process id."""
    if _LEVEL_FIRST.match(f"{source['host']} ") or _LEVEL_FIRST.match(f"{source['program']}: "):
        return False
    return bool(source["pid"]) or stamp[0].isalpha()


def _read_syslog(text: str, source: re.Match[str], spans: Spans) -> int:
    for name in ("host", "program"):
        if source[name] != "-":
            spans[name] = source.span(name)
    if level := _LEVEL_FIRST.match(text, source.end()):
        spans["level"] = level.span(level.lastgroup or 0)
        return _message_start(text, level.end())
    return source.end()


def _message_start(text: str, position: int) -> int:
    skipped = _BEFORE_MESSAGE.match(text, position)
    if skipped:
        return skipped.end()
    return position
