"""`k2tui streams ls`, `get`, `create`, `update` and `rm`."""

from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from k2tui.account.catalogue import Catalogue
from k2tui.account.streams import StreamChange, http_access, origins, retention_text, stream_loss
from k2tui.api import TOKENS_PAGE
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, print_table, print_text, say
from k2tui.errors import AccessDenied, ServiceError, UsageError
from k2tui.model import Permission, Stream
from k2tui.printable import aligned_table
from k2tui.units import iso, to_ms

_COLUMNS = ("NAME", "ID", "RETENTION", "HTTP", "WORKER_BINDING", "CREATED_AT")


async def ls(args: Namespace) -> None:
    async with options.catalogue(args) as catalogue:
        streams = await catalogue.streams()
    if args.json:
        print_json(streams)
    else:
        print_table(_COLUMNS, ([facts[column] for column in _COLUMNS] for facts in map(_facts, streams)))


async def get(args: Namespace) -> None:
    async with _catalogue_for_named(args) as catalogue:
        target = await catalogue.resolve()
        _print(target.stream or await catalogue.stream(target), args)


async def create(args: Namespace) -> None:
    if (args.public or args.cors) and not args.http:
        raise UsageError("--public and --cors are settings of the HTTP input, which is off.", "Add --http.")
    async with options.catalogue(args) as catalogue:
        stream = await catalogue.create_stream(args.name, _change(args))
    _print(stream, args)
    say(f"Created {stream.name}.")
    _note_input(stream)


async def update(args: Namespace) -> None:
    async with _changing(args, "change a stream") as catalogue:
        stream = await catalogue.update_stream(await catalogue.resolve(), _change(args))
    _print(stream, args)
    say(f"Updated {stream.name}.")
    if args.http or args.public or args.cors:
        _note_input(stream)


async def rm(args: Namespace) -> None:
    if not (args.name or args.stream):
        # An unset shell variable must not delete the stream that the environment or a profile names.
        raise UsageError("Name the stream to delete.", "For example: k2tui streams rm scratch")
    async with _changing(args, "delete a stream") as catalogue:
        target = await catalogue.resolve()
        stream = target.stream or await catalogue.stream(target)  # K2 "deletes" an unknown id too
        if not args.yes:
            subscriptions = None
            with suppress(ServiceError):
                subscriptions = await catalogue.subscriptions(target)
            say(stream_loss(stream, subscriptions))
            await stdin.confirm("delete it", by_typing=stream.name)
        await catalogue.delete_stream(target)
    if args.json:
        print_json([{"stream": stream.name, "id": stream.id, "deleted": True}])
    say(f"Deleted {stream.name}.")


def _catalogue_for_named(args: Namespace) -> Catalogue:
    if args.name and args.stream and args.name.lower() != args.stream.lower():
        raise UsageError("Two streams are given.", "Give one, by itself or with -s.")
    args.stream = args.name or args.stream
    return options.catalogue(args)


@asynccontextmanager
async def _changing(args: Namespace, action: str) -> AsyncIterator[Catalogue]:
    """Yields a catalogue whose refusals name Config Write, though the first request is only a look-up."""
    async with _catalogue_for_named(args) as catalogue:
        catalogue.require_writable(action)
        try:
            yield catalogue
        except AccessDenied as error:
            error.advice = (
                f"To {action}, the token needs {Permission.CONFIG_WRITE} on this account. "
                f"Check the account id, and the token at {TOKENS_PAGE}"
            )
            raise


def _change(args: Namespace) -> StreamChange:
    return StreamChange(
        retention_seconds=None if args.retention is None else args.retention // 1000,
        http=args.http,
        authentication=None if args.public is None else not args.public,
        origins=args.cors and tuple(args.cors),
        worker_binding=args.worker_binding,
    )


def _note_input(stream: Stream) -> None:
    if stream.is_public:
        say("It is public: anyone who has its URL can send it records.")
    elif not stream.http.enabled:
        say(f"Its HTTP input is off. To produce from here: k2tui streams update {stream.name} --http")


def _print(stream: Stream, args: Namespace) -> None:
    if args.json:
        print_json([stream])
    else:
        print_text(aligned_table(_facts(stream).items()))


def _facts(stream: Stream) -> dict[str, str]:
    return {
        "NAME": stream.name,
        "ID": stream.id,
        "ENDPOINT": stream.endpoint,
        "RETENTION": retention_text(stream.retention_seconds),
        "HTTP": http_access(stream),
        "CORS": " ".join(origins(stream)) or "-",
        "WORKER_BINDING": "on" if stream.worker_binding.enabled else "off",
        "CREATED_AT": iso(to_ms(stream.created_at)) if stream.created_at else "-",
        "MODIFIED_AT": iso(to_ms(stream.modified_at)) if stream.modified_at else "-",
    }
