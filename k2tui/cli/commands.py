"""Every command and option, as a table that the parser, the help and shell completion are made from."""

from argparse import BooleanOptionalAction
from collections.abc import Iterator
from pathlib import Path

from k2tui import __version__
from k2tui.cli.arguments import (
    Option,
    OptionGroup,
    Subcommand,
    Suggestions,
    checked,
    duration,
    format_name,
    header,
    not_blank,
    start_text,
    time_text,
    whole_number,
)
from k2tui.model import Format, Token
from k2tui.questions import QUESTIONS
from k2tui.units import parse_size

_STREAM_HELP = "an id, a name or a wrangler binding ($K2_STREAM_ID)"
_FORMATS = [str(name) for name in Format]


def _connection(*streams: Option) -> OptionGroup:
    return OptionGroup(
        *streams,
        Option("--account ID", "the account's id ($CLOUDFLARE_ACCOUNT_ID)", type=not_blank),
        Option(
            "--token TOKEN",
            "an API token; `ps` shows it, so prefer $CLOUDFLARE_API_TOKEN",
            type=checked(Token),
        ),
        Option("--profile NAME", "a saved profile ($K2TUI_PROFILE)", type=not_blank),
        Option("--endpoint URL", "the stream's data-plane URL", type=not_blank),
        Option("--read-only", "refuse every change but k2tui's temporary subscriptions"),
        title="connection",
    )


_CONNECTION = _connection(Option("-s --stream STREAM", _STREAM_HELP, type=not_blank))
_CONNECTION_TO_SEVERAL = _connection(
    Option(
        "-s --stream STREAM", f"{_STREAM_HELP}; repeatable", type=not_blank, action="append", dest="streams"
    ),
    Option("--all-streams", "every stream of the account"),
)

_JSON = Option("--json", "print one JSON object a line")
_YES = Option("-y --yes", "do not ask for confirmation")
_RATE = Option("--rate N", "send at most N records a second", type=whole_number(1))
_DRY_RUN = Option("--dry-run", "show what would be done, and stop")

_FILTERS_TITLE = "filters (all that are given must match)"
_FILTER_FORMS = """\
timeout -heartbeat  "card declined"  /5\\d\\d/   text to find or leave out, or a regex
level=WARN  level in (WARN, ERROR)  error=*   a header or a field
response.status>=500  took>1.5s  path~^/api   nested, compared or matched
.items[](sku=A qty>2)  (a or b) not c         one element of a list; logic
since:10:00 until:10:30  stream:orders        time and stream"""
_FILTER = Option("-f --filter EXPR", "such as 'status>=500 -heartbeat'", action="append")
_DECODING = (
    Option(
        "--decode FORMAT",
        f"read content as: {', '.join(_FORMATS)}, or with an installed decoder",
        choices=Suggestions(_FORMATS),
        type=format_name,
    ),
    Option("--schema FILE", "a Protobuf descriptor set or an Avro schema", type=Path),
    Option("--message NAME", "the Protobuf message's full name"),
    Option("--decode-field FIELD", "also decode a field that holds base64 or JSON", action="append"),
    Option("--extract [FIELD~]REGEX", "make a field of each named group; repeatable", action="append"),
    Option("--mask", "replace secrets and personal data with pseudonyms", action=BooleanOptionalAction),
    Option("--mask-field FIELD", "mask this field too; repeatable", action="append"),
)
_APP_FILTERS = OptionGroup(_FILTER, *_DECODING, title=_FILTERS_TITLE, note=_FILTER_FORMS)
_FILTERS = OptionGroup(
    _FILTER,
    Option("--grep TEXT", "text in the content; case matters", action="append"),
    Option("--header NAME=VALUE", "a header with exactly this value", type=header, action="append"),
    *_DECODING,
    title=_FILTERS_TITLE,
    note=_FILTER_FORMS,
)

_TIME_TITLE = "time (T is 30m, 2h, 7d, 10:30, 2026-10-11, 2026-10-11T10:00Z or an epoch)"
_SINCE = Option("--since T", "records from this time on", type=time_text)
_UNTIL = Option("--until T", "records before this time", type=time_text)
_NO_SKIP = Option("--no-skip", "download the records before --since too, and drop them here")
_WINDOW = OptionGroup(_SINCE, _UNTIL, _NO_SKIP, title=_TIME_TITLE)

_APP = (Option("--replay", "start from the stream's oldest record"), _WINDOW, _APP_FILTERS)
_OUTPUTS = ["text", "json", "decoded", "content", "csv"]
_RECORD_FORMS = (
    Option("-o --output FORM", f"print as: {', '.join(_OUTPUTS)}", choices=_OUTPUTS),
    Option("--json", "the same as -o json: lossless lines that k2tui opens"),
    Option("--columns FIELD,...", "print these in place of the content, as text or CSV", action="append"),
    Option("--headers", "show headers in each text line"),
)
_FAIL_IF_EMPTY = Option("--fail-if-empty", "exit 1 if nothing matched")
_PRINTING = (
    *_RECORD_FORMS,
    Option("--limit N", "stop after N matches", type=whole_number(1)),
    Option("--timeout D", "stop after so long; a replay that is cut short exits 1", type=duration),
    OptionGroup(_FAIL_IF_EMPTY, Option("--fail-if-any", "exit 1 if anything matched, or might have")),
)
_FILES = Option(
    "--file FILE", "read saved records or a log instead; repeatable; - is stdin", type=Path, action="append"
)
_FILE_TIMES = OptionGroup(
    Option(
        "--time-field FIELD", "the field that holds a record's time, if it is not a usual one", type=not_blank
    ),
    Option(
        "--time-zone ZONE", "for times that give none: Europe/Berlin, +02:00 or local (UTC)", type=not_blank
    ),
    title="times in a log file",
)
_MAX_READ = Option(
    "--max-read SIZE",
    "stop, as incomplete, when so much would be billed (25GB, which is USD 1)",
    type=checked(parse_size),
    default="25GB",
)
_SQL_OUTPUTS = ["text", "json", "csv", "parquet"]
_WHICH_STREAM = Option("name STREAM", "or give it with -s", nargs="?", type=not_blank)
_STREAM_SETTINGS = (
    Option("--retention D", "how long records are kept: 1h to 30d", type=duration),
    Option("--http", "the HTTP input, which produce needs", action=BooleanOptionalAction),
    OptionGroup(
        Option("--public", "let anyone produce, with no token", action="store_const", const=True),
        Option("--private", "ask for a token", action="store_const", const=False, dest="public"),
    ),
    Option("--cors ORIGIN", "a browser origin (up to five), or '*'", action="append", default=None),
    Option("--worker-binding", "the input for Workers", action=BooleanOptionalAction),
)


def _question_options() -> Iterator[Option]:
    for question in QUESTIONS.values():
        if question.takes_field and not question.has_own_command:
            yield Option(f"--{question.name} FIELD", f"{question.summary}; repeatable", action="append")
        elif not question.has_own_command:
            yield Option(f"--{question.name}", question.summary)


_IN_HELP_ORDER = [
    Subcommand(
        "",
        "app:app",
        "Inspect Cloudflare K2 streams. With no command, k2tui opens the app",
        [
            Option("--version", "show the version", action="version", version=f"k2tui {__version__}"),
            Option("--resume", "reopen the last run that ended with unsaved marks or notes"),
            *_APP,
            _CONNECTION_TO_SEVERAL,
        ],
        [
            "demo",
            "login",
            "-s orders -s payments --since 2h",
            "tail -s orders -f 'event-type=payment.failed amount>100'",
            "replay -s orders --since 2h --json > orders.ndjson",
        ],
    ),
    Subcommand(
        "demo",
        "app:demo",
        "Open the app on a built-in K2 with sample traffic",
        [*_APP, _CONNECTION_TO_SEVERAL],
        ["demo -s orders_dlq"],
    ),
    Subcommand(
        "open",
        "app:open_file",
        "Open the app on files, with no account",
        [
            Option(
                "files FILE", "saved records, an investigation or a log; - is stdin", type=Path, nargs="+"
            ),
            _FILE_TIMES,
            _APP_FILTERS,
            _CONNECTION,
        ],
        ["open orders.ndjson.zst -f timeout", "open orders.ndjson nginx.log"],
    ),
    Subcommand(
        "tail",
        "read:tail",
        "Print records as they arrive",
        [*_PRINTING, OptionGroup(_SINCE, _NO_SKIP, title=_TIME_TITLE), _FILTERS, _CONNECTION_TO_SEVERAL],
        [
            "tail -s orders --header event-type=order.created",
            "tail -s orders -s payments --since 10m -o decoded",
            "tail -s orders -f order_id=1001 --timeout 30s --limit 1 --fail-if-empty",
        ],
    ),
    Subcommand(
        "replay",
        "read:replay",
        "Print the records that a stream holds now",
        [
            *_PRINTING,
            _FILES,
            _FILE_TIMES,
            OptionGroup(*_question_options()),
            _WINDOW,
            _FILTERS,
            _CONNECTION_TO_SEVERAL,
        ],
        [
            "replay -s orders --since 2h -f order_id=1001",
            "replay -s orders --since 1d -f event-type=payment.failed --top producer",
            "replay --all-streams --since 1h -f ord_51220",
            "replay -s orders -o csv --columns order_id,amount,customer.city",
            "replay --file orders.ndjson --grep timeout --count",
        ],
    ),
    Subcommand(
        "changes",
        "changes:changes",
        "Say what changed, when and for whom: in every stream's last three hours, unless told otherwise",
        [
            Option("--vs D", "take the same window so long before, such as 1d, for normal", type=duration),
            _JSON,
            Option("--fail-if-any", "exit 1 if a change was found"),
            _MAX_READ,
            _FILES,
            _FILE_TIMES,
            _WINDOW,
            _FILTERS,
            _CONNECTION_TO_SEVERAL,
        ],
        [
            "changes",
            "changes -s orders -s payments --since 12h --json",
            "changes --vs 1d --fail-if-any",
            "changes --file app.log",
        ],
    ),
    Subcommand(
        "follow",
        "follow:follow",
        "Print one thing's records under each id that it takes, from every stream's last three hours",
        [
            Option("value VALUE", "an id, such as a request's or an order's"),
            *_RECORD_FORMS,
            _FAIL_IF_EMPTY,
            _MAX_READ,
            _FILES,
            _FILE_TIMES,
            _WINDOW,
            OptionGroup(*_DECODING, title="content"),
            _CONNECTION_TO_SEVERAL,
        ],
        [
            "follow ord_51220",
            "follow req_8f2c -s edge -s jobs --since 1d --json",
            "follow 4bf92f3577b34da6 --file api.log --file worker.log",
        ],
    ),
    Subcommand(
        "sql",
        "sql:sql",
        "Answer a SQL query, in which each stream is a table",
        [
            Option("query QUERY", "one SELECT, in DuckDB's dialect; without -s, it names the streams"),
            Option("-o --output FORM", f"print as: {', '.join(_SQL_OUTPUTS)}", choices=_SQL_OUTPUTS),
            Option("--json", "the same as -o json: an object a row"),
            Option("--fail-if-any", "exit 1 if the query gave a row"),
            _FILES,
            _FILE_TIMES,
            _WINDOW,
            _FILTERS,
            _CONNECTION_TO_SEVERAL,
        ],
        [
            "sql 'select status, count(*) from payments group by all' --since 1d",
            "sql 'select request.path, quantile_cont(ms, 0.95) from records group by all' --file logs.ndjson",
            "sql 'describe orders' --since 1h",
            "sql 'from orders' -o parquet > orders.parquet",
        ],
    ),
    Subcommand(
        "mcp",
        "mcp:mcp",
        "Answer a coding agent over the Model Context Protocol, read-only and masked",
        [_MAX_READ, OptionGroup(*_DECODING, title="content"), _CONNECTION_TO_SEVERAL],
        ["mcp", "mcp --profile prod --mask-field .customer.name --max-read 5GB"],
    ),
    Subcommand(
        "produce",
        "produce:produce",
        "Send each line of stdin as a record",
        [
            Option("--header NAME=VALUE", "add a header", type=header, action="append"),
            OptionGroup(
                Option("--raw", "send all of stdin as one record"),
                Option("--file FILE", "send saved records, each with its own headers; - is stdin", type=Path),
            ),
            Option("--gzip", "compress the requests; the records stay as they are"),
            Option("--no-id", "add no k2kit-id header"),
            Option("--keep-ids", "keep saved k2kit-ids; consumers skip ids they have seen"),
            _RATE,
            Option("--force", "send what looks like a mistake, such as indented JSON or masked records"),
            _JSON,
            _CONNECTION,
        ],
        [
            "echo '{\"id\":1}' | k2tui produce -s orders --header event-type=order.created",
            "produce -s images --raw < logo.png",
            "produce -s orders_staging --file orders.ndjson",
        ],
    ),
    Subcommand(
        "redrive",
        "redrive:redrive",
        "Send dead letters to a stream again, leaving out those already sent",
        [
            Option("--to STREAM", "the stream that receives them", type=not_blank, required=True),
            Option("--keep-ids", "keep each k2kit-id; consumers skip ids they have seen"),
            Option("--through COMMAND", "mend each letter's content with a shell command", type=not_blank),
            Option("--file FILE", "send saved letters, mended or not; - is stdin", type=Path),
            Option("--again", "also send those that this machine has sent before, under fresh ids"),
            Option("--drop-header NAME", "leave this header out; repeatable", action="append"),
            Option("--force", "send masked records, with their pseudonyms"),
            _RATE,
            _DRY_RUN,
            _YES,
            _JSON,
            _WINDOW,
            _FILTERS,
            _CONNECTION,
        ],
        [
            "redrive -s orders_dlq --to orders -f k2kit-dlq-error~timeout --dry-run",
            "redrive -s orders_dlq --to orders --since 2h --rate 100 --yes",
            "redrive -s orders_dlq --to orders --through 'sed s/eur/EUR/' --dry-run",
        ],
    ),
    Subcommand(
        "status",
        "status:status",
        "Show how far behind every consumer is, worst first",
        [
            Option("--watch", "keep it up to date"),
            Option("--max-lag N", "exit 1 if a consumer's lag is over N, or unknown", type=whole_number(0)),
            Option("--max-age D", "exit 1 if one is over D behind, or that is unknown", type=duration),
            Option(
                "--ignore PATTERN",
                "leave [STREAM/]NAME out of the limits; * is a wildcard; repeatable",
                type=not_blank,
                action="append",
            ),
            _JSON,
            _CONNECTION_TO_SEVERAL,
        ],
        ["status", "status -s orders --max-lag 5000 --max-age 15m"],
    ),
    Subcommand("subs", "", "List, create and delete a stream's subscriptions"),
    Subcommand(
        "subs ls",
        "subs:ls",
        "List subscriptions, with their lag",
        [_JSON, _CONNECTION],
        ["subs ls -s orders"],
    ),
    Subcommand(
        "subs create",
        "subs:create",
        "Create a subscription",
        [
            Option("name NAME", "letters, digits, _ and -", type=not_blank),
            Option(
                "--start START",
                "earliest, latest, or a time such as 2h",
                type=start_text,
                choices=Suggestions(["earliest", "latest"]),
                required=True,
            ),
            _JSON,
            _CONNECTION,
        ],
        ["subs create billing --start earliest -s orders", "subs create billing-2 --start 2h -s orders"],
    ),
    Subcommand(
        "subs rm",
        "subs:rm",
        "Delete subscriptions, and with them their positions",
        [
            OptionGroup(
                Option("subscription ID|NAME", "the one to delete", nargs="?", type=not_blank),
                Option("--prefix P", "all whose names start with P, in any case", type=not_blank),
                required=True,
            ),
            Option(
                "--older-than T", "with --prefix: only those made before 7d or 2026-10-11", type=time_text
            ),
            _YES,
            _JSON,
            _CONNECTION,
        ],
        ["subs rm billing -s orders", "subs rm --prefix test- --older-than 7d -s orders --yes"],
    ),
    Subcommand(
        "subs prune",
        "subs:prune",
        "Delete the temporary subscriptions that are shown to be dead",
        [
            Option("--all-streams", "look at every stream of the account"),
            Option("--older-than T", "spare those made since then (24h)", type=time_text, default="24h"),
            _DRY_RUN,
            _YES,
            _JSON,
            _CONNECTION,
        ],
        ["subs prune --all-streams --dry-run"],
    ),
    Subcommand("streams", "", "List, create, change and delete streams"),
    Subcommand(
        "streams ls", "streams:ls", "List the account's streams", [_JSON, _CONNECTION], ["streams ls --json"]
    ),
    Subcommand(
        "streams get",
        "streams:get",
        "Show a stream's settings",
        [_WHICH_STREAM, _JSON, _CONNECTION],
        ["streams get orders"],
    ),
    Subcommand(
        "streams create",
        "streams:create",
        "Create a stream",
        [Option("name NAME", "letters, digits and _", type=not_blank), *_STREAM_SETTINGS, _JSON, _CONNECTION],
        ["streams create orders --retention 3d --http"],
    ),
    Subcommand(
        "streams update",
        "streams:update",
        "Change the settings given",
        [_WHICH_STREAM, *_STREAM_SETTINGS, _JSON, _CONNECTION],
        ["streams update orders --http"],
    ),
    Subcommand(
        "streams rm",
        "streams:rm",
        "Delete a stream, its records and its subscriptions",
        [_WHICH_STREAM, _YES, _JSON, _CONNECTION],
        ["streams rm scratch"],
    ),
    Subcommand(
        "login",
        "profiles:login",
        "Check a token and save it in the system's keyring",
        [
            OptionGroup(
                Option("--token-stdin", "read the token from stdin"),
                Option(
                    "--token-command CMD",
                    "save a command that prints the token, and use no keyring",
                    type=not_blank,
                ),
            ),
            _CONNECTION,
        ],
        [
            "login --profile prod --read-only",
            "login --token-stdin --account ACCOUNT_ID < token.txt",
            "login --token-command 'pass show cloudflare'",
        ],
    ),
    Subcommand(
        "logout",
        "profiles:logout",
        "Forget a profile and its token",
        [_CONNECTION],
        ["logout --profile prod"],
    ),
    Subcommand(
        "profiles",
        "profiles:ls",
        "List the saved profiles",
        [Option("--use NAME", "make this one the default", type=not_blank), _JSON, _CONNECTION],
        ["profiles --use staging"],
    ),
    Subcommand(
        "doctor",
        "doctor:doctor",
        "Check the settings, the keyring and what the token may do",
        [
            _connection(Option("-s --stream STREAM", "also test how K2 behaves, on it", nargs="?", const="")),
            _JSON,
        ],
        ["doctor", "doctor --stream orders"],
    ),
    Subcommand(
        "serve",
        "serve:serve",
        "Run a local K2 for development",
        [
            Option("--port N", "0 picks a free one (8788)", type=whole_number(0, 65535), default=8788),
            Option("--load FILE", "start with these saved records; repeatable", type=Path, action="append"),
            Option("--data FOLDER", "keep streams, records and positions there, not in memory", type=Path),
            Option("--stand-in FOLDER", "write there the Worker that stands in for a k2 binding", type=Path),
            Option("--demo", "fill it with the demo's streams and traffic"),
            Option("--latency D", "delay every request, such as by 50ms", type=duration, default=0),
            Option(
                "--faults PERCENT",
                "fail this share of reads, retryably",
                type=whole_number(0, 100),
                default=0,
            ),
            _CONNECTION,
        ],
        ["serve --load orders.ndjson --data .k2", "serve --port 0 --demo"],
    ),
    Subcommand(
        "completion",
        "parser:completion",
        "Print a shell's completion script",
        [
            Option(
                "shell SHELL",
                "bash, zsh, fish, tcsh or powershell",
                choices=["bash", "zsh", "fish", "tcsh", "powershell"],
            ),
            _CONNECTION,
        ],
        ['eval "$(k2tui completion bash)"'],
    ),
]

COMMANDS = {command.name: command for command in _IN_HELP_ORDER}
