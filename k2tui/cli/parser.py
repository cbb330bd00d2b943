"""Every command and option. Each command names the `module:function` that runs it."""

import argparse
from argparse import SUPPRESS, BooleanOptionalAction, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from k2tui import __version__
from k2tui.cli.arguments import (
    Parser,
    attach_dashed_values,
    checked,
    duration,
    header,
    instant,
    not_blank,
    whole_number,
)
from k2tui.model import Format, Token

_ABOUT = "Inspect Cloudflare K2 streams. With no command, k2tui opens the app."
_EXAMPLES = (
    "demo",
    "login",
    "-s orders --since 2h",
    "tail -s orders -f 'event-type=payment.failed amount>100'",
    "replay -s orders --since 2h --json > orders.ndjson",
)
_CONNECTION_DEFAULTS = dict.fromkeys(["stream", "account", "token", "profile", "endpoint"]) | {
    "read_only": False
}


def parse(words: Sequence[str]) -> Namespace:
    """The arguments. Wrong usage is reported, and exits with status 2."""
    args, strays = build().parse_known_args(attach_dashed_values(words), Namespace(**_CONNECTION_DEFAULTS))
    if strays:
        args.parser.refuse_strays(strays)
    return args


def build() -> Parser:
    root = Parser(prog="k2tui", usage="k2tui [COMMAND] [options]", description=_ABOUT)
    root.epilog = _epilog(_EXAMPLES)
    root.set_defaults(run="app:app", parser=root)
    root.add_argument("--version", action="version", version=f"k2tui {__version__}", help="show the version")
    add = _commands(root, required=False)
    _app_options(root)
    _connection_options(root)
    _app_commands(add)
    _reading_commands(add)
    _sending_commands(add)
    _subscription_commands(_commands(add("subs", "", "List, create and delete a stream's subscriptions")))
    _stream_commands(_commands(add("streams", "", "List, create, change and delete streams")))
    _setup_commands(add)
    for command in root.family()[1:]:
        _connection_options(command)
    return root


class _Commands(argparse._SubParsersAction):  # type: ignore[type-arg]
    def __call__(self, parser: Any, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        # The command's defaults would silently replace an option of the app that came before it.
        for action in parser.options:
            given = getattr(namespace, action.dest, action.default) != action.default
            if given and action.dest not in _CONNECTION_DEFAULTS:
                parser.error(f"{action.option_strings[-1]} goes after the command.")
        super().__call__(parser, namespace, values, option_string)


AddCommand = Callable[..., Parser]


def _commands(parent: Parser, *, required: bool = True) -> AddCommand:
    group = parent.add_subparsers(
        title="commands", metavar="COMMAND", action=_Commands, required=required, prog=parent.prog
    )

    def add(name: str, run: str, summary: str, *examples: str) -> Parser:
        command: Parser = group.add_parser(
            name, help=summary, description=f"{summary}.", epilog=_epilog(examples)
        )
        command.set_defaults(run=run, parser=command)
        return command

    return add


def _epilog(examples: Sequence[str]) -> str:
    lines = [f"  {example}" if "k2tui " in example else f"  k2tui {example}" for example in examples]
    return "\n".join(["examples:", *lines]) if lines else ""


def _connection_options(parser: Parser) -> None:
    # With no defaults of their own, these work before the command as well as after it.
    add = parser.add_argument_group("connection", argument_default=SUPPRESS).add_argument
    if parser.get_default("run") == "doctor:doctor":
        add("-s", "--stream", nargs="?", const="", help="also test how K2 behaves, on this stream")
    else:
        add("-s", "--stream", type=not_blank, help="an id, a name or a wrangler binding ($K2_STREAM_ID)")
    add("--account", metavar="ID", type=not_blank, help="the account's id ($CLOUDFLARE_ACCOUNT_ID)")
    add("--token", type=checked(Token), help="an API token; `ps` shows it, so prefer $CLOUDFLARE_API_TOKEN")
    add("--profile", metavar="NAME", type=not_blank, help="a saved profile ($K2TUI_PROFILE)")
    add("--endpoint", metavar="URL", type=not_blank, help="the stream's data-plane URL")
    add("--read-only", action="store_true", help="refuse every change but k2tui's temporary subscriptions")


def _filter_options(parser: Parser, *, k2kit: bool = True) -> None:
    add = parser.add_argument_group("filters (all that are given must match)").add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("-f", "--filter", metavar="EXPR", help="such as 'status>=500 -heartbeat'", **many)
    if k2kit:
        add("--grep", metavar="TEXT", help="text in the content; case matters", **many)
        add("--header", metavar="NAME=VALUE", type=header, help="a header with exactly this value", **many)
    else:
        parser.set_defaults(grep=[], header=[])
    formats = [str(each) for each in Format]
    add("--decode", metavar="FORMAT", choices=formats, help=f"read content as: {', '.join(formats)}")
    add("--schema", metavar="FILE", type=Path, help="a Protobuf descriptor set or an Avro schema")
    add("--message", metavar="NAME", help="the Protobuf message's full name")


def _window_options(parser: Parser, *, until: bool = True) -> None:
    add = parser.add_argument_group("time (T is 30m, 2h, 7d, 2026-10-11 or 2026-10-11T10:00Z)").add_argument
    add("--since", metavar="T", type=instant, help="records from this time on")
    if until:
        add("--until", metavar="T", type=instant, help="records before this time")
    else:
        parser.set_defaults(until=None)
    add("--no-skip", action="store_true", help="download the records before --since too, and drop them here")


def _app_options(parser: Parser) -> None:
    parser.add_argument("--replay", action="store_true", help="start from the stream's oldest record")
    _window_options(parser)
    _filter_options(parser, k2kit=False)


def _json_option(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")


def _yes_option(parser: Parser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask for confirmation")


def _dry_run_option(parser: Parser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="show what would be done, and stop")


def _app_commands(add: AddCommand) -> None:
    demo = add("demo", "app:demo", "Open the app on a built-in K2 with sample traffic", "demo -s orders_dlq")
    _app_options(demo)
    saved = add("open", "app:open_file", "Open the app on saved records", "open orders.ndjson.zst -f timeout")
    saved.add_argument("file", metavar="FILE", type=Path, help="an export, or the output of --json")
    _filter_options(saved, k2kit=False)


def _reading_commands(add: AddCommand) -> None:
    tail = add(
        "tail",
        "read:tail",
        "Print records as they arrive",
        "tail -s orders --header event-type=order.created",
        "tail -s orders --since 10m --json",
    )
    replay = add(
        "replay",
        "read:replay",
        "Print the records that a stream holds now",
        "replay -s orders --since 2h -f order_id=1001",
        "replay -s orders --since 1d -f event-type=payment.failed --top producer",
        "replay --file orders.ndjson --grep timeout --count",
    )
    for command in (tail, replay):
        _json_option(command)
        command.add_argument("--headers", action="store_true", help="show headers in each text line")
        command.add_argument("--limit", metavar="N", type=whole_number(1), help="stop after N matches")
        _window_options(command, until=command is replay)
        _filter_options(command)
    replay.add_argument("--file", type=Path, help="read saved records instead of a stream; - is stdin")
    summary = replay.add_mutually_exclusive_group().add_argument
    summary("--count", action="store_true", help="print only the number of matches")
    summary("--top", metavar="FIELD", help="print a header's or field's commonest values (20, or --limit)")


def _sending_commands(add: AddCommand) -> None:
    produce = add(
        "produce",
        "produce:produce",
        "Send each line of stdin as a record",
        "echo '{\"id\":1}' | k2tui produce -s orders --header event-type=order.created",
        "produce -s images --raw < logo.png",
        "produce -s orders_staging --file orders.ndjson",
    )
    option = produce.add_argument
    option("--header", metavar="NAME=VALUE", type=header, action="append", default=[], help="add a header")
    source = produce.add_mutually_exclusive_group().add_argument
    source("--raw", action="store_true", help="send all of stdin as one record")
    source("--file", type=Path, help="send saved records, each with its own headers; - is stdin")
    option("--gzip", action="store_true", help="compress the requests; the records stay as they are")
    option("--no-id", action="store_true", help="add no k2kit-id header")
    option("--keep-ids", action="store_true", help="keep saved k2kit-ids; consumers skip ids they have seen")

    redrive = add(
        "redrive",
        "redrive:redrive",
        "Send dead letters to a stream again",
        "redrive -s orders_dlq --to orders -f k2kit-dlq-error~timeout --dry-run",
        "redrive -s orders_dlq --to orders --since 2h --rate 100 --yes",
    )
    option = redrive.add_argument
    option("--to", metavar="STREAM", type=not_blank, required=True, help="the stream that receives them")
    option("--keep-ids", action="store_true", help="keep each k2kit-id; consumers skip ids they have seen")
    option("--rate", metavar="N", type=whole_number(1), help="send at most N records a second")
    _dry_run_option(redrive)
    _yes_option(redrive)
    _window_options(redrive)
    _filter_options(redrive)


def _subscription_commands(add: AddCommand) -> None:
    _json_option(add("ls", "subs:ls", "List subscriptions, with their lag", "subs ls -s orders"))

    create = add(
        "create", "subs:create", "Create a subscription", "subs create billing --start earliest -s orders"
    )
    create.add_argument("name", metavar="NAME", type=not_blank, help="letters, digits, _ and -")
    starts = ["earliest", "latest"]
    create.add_argument("--start", choices=starts, required=True, help="where in the stream it begins")
    _json_option(create)

    rm = add(
        "rm",
        "subs:rm",
        "Delete subscriptions, and with them their positions",
        "subs rm billing -s orders",
        "subs rm --prefix test- --older-than 7d -s orders --yes",
    )
    which = rm.add_mutually_exclusive_group(required=True).add_argument
    which("subscription", metavar="ID|NAME", nargs="?", type=not_blank, help="the one to delete")
    which("--prefix", metavar="P", type=not_blank, help="all whose names start with P, in any case")
    rm.add_argument("--older-than", metavar="D", type=duration, help="with --prefix: only those this old")
    _yes_option(rm)

    prune = add(
        "prune",
        "subs:prune",
        "Delete the temporary subscriptions that are shown to be dead",
        "subs prune --all-streams --dry-run",
    )
    option = prune.add_argument
    option("--all-streams", action="store_true", help="look at every stream of the account")
    option("--older-than", metavar="D", type=duration, default="24h", help="spare younger ones (24h)")
    _dry_run_option(prune)
    _yes_option(prune)


def _stream_commands(add: AddCommand) -> None:
    ls = add("ls", "streams:ls", "List the account's streams", "streams ls --json")
    get = add("get", "streams:get", "Show a stream's settings", "streams get orders")
    create = add("create", "streams:create", "Create a stream", "streams create orders --retention 3d --http")
    update = add("update", "streams:update", "Change the settings given", "streams update orders --http")
    rm = add("rm", "streams:rm", "Delete a stream, its records and its subscriptions", "streams rm scratch")
    create.add_argument("name", metavar="NAME", type=not_blank, help="letters, digits and _")
    for command in (get, update, rm):
        command.add_argument("name", metavar="STREAM", nargs="?", type=not_blank, help="or give it with -s")
    for command in (create, update):
        option = command.add_argument
        option("--retention", metavar="D", type=duration, help="how long records are kept: 1h to 30d")
        option("--http", action=BooleanOptionalAction, help="the HTTP input, which produce needs")
        access = command.add_mutually_exclusive_group().add_argument
        access("--public", action="store_const", const=True, help="let anyone produce, with no token")
        access("--private", dest="public", action="store_const", const=False, help="ask for a token")
        option("--cors", metavar="ORIGIN", action="append", help="a browser origin (up to five), or '*'")
        option("--worker-binding", action=BooleanOptionalAction, help="the input for Workers")
    for command in (ls, get, create, update):
        _json_option(command)
    _yes_option(rm)


def _setup_commands(add: AddCommand) -> None:
    login = add(
        "login",
        "profiles:login",
        "Check a token and save it in the system's keyring",
        "login --profile prod --read-only",
        "login --token-stdin --account ACCOUNT_ID < token.txt",
    )
    login.add_argument("--token-stdin", action="store_true", help="read the token from stdin")
    add("logout", "profiles:logout", "Forget a profile and its token", "logout --profile prod")
    profiles = add("profiles", "profiles:ls", "List the saved profiles", "profiles --use staging")
    profiles.add_argument("--use", metavar="NAME", type=not_blank, help="make this one the default")
    _json_option(profiles)
    add(
        "doctor",
        "doctor:doctor",
        "Check the settings, the keyring and what the token may do",
        "doctor",
        "doctor --stream orders",
    )
    serve = add("serve", "serve:serve", "Run a local K2 for development", "serve --port 0 --demo")
    option = serve.add_argument
    option("--port", metavar="N", type=whole_number(0, 65535), default=8788, help="0 picks a free one (8788)")
    option("--demo", action="store_true", help="fill it with the demo's streams and traffic")
    option("--latency", metavar="D", type=duration, default=0, help="delay every request, such as by 50ms")
    percent = whole_number(0, 100)
    option("--faults", metavar="PERCENT", type=percent, default=0, help="fail this share of reads, retryably")
    completion = add(
        "completion",
        "completion:completion",
        "Print a shell's completion script",
        'eval "$(k2tui completion bash)"',
    )
    completion.add_argument("shell", choices=["bash", "zsh", "fish", "tcsh", "powershell"], help="the shell")
