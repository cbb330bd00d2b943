"""`k2tui subs ls`, `create`, `rm` and `prune`."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import (
    PAUSED_READER_CAVEAT,
    WATCH_SECONDS,
    LeakFinder,
    LeakFinding,
    LeakVerdict,
    Removal,
    crowding,
    remove_subscriptions,
    subscription_loss,
)
from k2tui.api import RequestBudget
from k2tui.cli import options, stdin
from k2tui.cli.output import print_json, print_table, print_text, say
from k2tui.errors import SubscriptionNotFound, UsageError
from k2tui.model import Subscription, is_id
from k2tui.printable import aligned_table
from k2tui.temporary import TempResources, is_temporary
from k2tui.units import format_duration, iso, parse_time, plural

_COLUMNS = ("NAME", "ID", "START_AT", "CREATED_AT", "AGE", "LAG")
_PRUNE_REQUESTS = 250  # enough to watch 20 streams, and a fifth of what a user is allowed in five minutes


async def ls(args: Namespace) -> None:
    async with options.resources() as resources, options.catalogue(args) as catalogue:
        listing = await catalogue.listing(target := await catalogue.resolve())
        await resources.report_half_placed(catalogue.client(target), catalogue.settings.account_id)
    if args.json:
        print_json(map(_with_numeric_lag, listing.subscriptions))
    else:
        now_ms = catalogue.clock.now_ms()
        print_table(_COLUMNS, (_row(subscription, now_ms) for subscription in listing.subscriptions))
    if listing.lag_problem and listing.subscriptions:
        say(f"Lag is unknown. {listing.lag_problem}")
    if warning := crowding(len(listing.subscriptions)):
        say(f"{warning} Look for leaked ones with: k2tui subs prune")


def _with_numeric_lag(subscription: Subscription) -> Subscription:
    """K2 gives lag as a string, which jq would take to be greater than any number."""
    lag = replace(subscription.lag, records=subscription.lag.count)
    return replace(subscription, lag=lag)


async def create(args: Namespace) -> None:
    async with options.resources() as resources, options.catalogue(args) as catalogue:
        target = await catalogue.resolve()
        if args.start in ("earliest", "latest"):
            subscription_id = await catalogue.create_subscription(target, args.name, args.start)
            facts = {"start_at": {"type": args.start}}
            where = f", with the start {args.start}."
        else:
            subscription_id, facts, where = await _place(args, catalogue, resources, target)
    if args.json:
        print_json([{"id": subscription_id, "name": args.name, **facts}])
    else:
        print_text(subscription_id)
    say(f"{target.name} has the subscription {args.name}{where}")
    if is_temporary(args.name):
        say("Its name marks it as temporary, so `k2tui subs prune` may delete it.")


async def _place(
    args: Namespace, catalogue: Catalogue, resources: TempResources, target: Target
) -> tuple[str, dict[str, Any], str]:
    """Creates a subscription that starts at a time. Returns its id, and its place as JSON and in words."""
    from k2tui.account.source import source_of
    from k2tui.cli.progress import ProgressLine
    from k2tui.reading.placement import Placer, StartPoint, switch_over_advice

    catalogue.require_writable("create a subscription")
    start = StartPoint(parse_time(args.start, await catalogue.now_ms(target)))
    placer = Placer(source_of(catalogue, resources, target), args.name, start)
    with ProgressLine().following(target.name, placer.snapshot):
        placed = await placer.run()
    facts = {"start_at": {"type": "earliest"}, "first_ms": placed.first_ms, "early_by": 0}
    return placed.id, facts, f". {placed.describe()}\n{switch_over_advice(args.name)}"


async def rm(args: Namespace) -> None:
    if args.older_than is not None and not args.prefix:
        raise UsageError("--older-than goes with --prefix.", "Leave it out to delete one subscription.")
    async with options.catalogue(args) as catalogue:
        catalogue.require_writable("delete a subscription")
        target = await catalogue.resolve()
        if args.prefix:
            await _remove_by_prefix(catalogue, target, args)
            return
        asking = stdin.is_terminal() and not args.yes
        subscription = await _find(catalogue, target, args.subscription, with_lag=asking)
        if asking or not (args.yes or is_temporary(subscription.name)):
            await _confirm([subscription])
        await catalogue.delete_subscription(target, subscription.id)
    if args.json:
        print_json([_removal_json(Removal(target, subscription))])
    say(f"Deleted {subscription.name}.")


async def _find(catalogue: Catalogue, target: Target, text: str, *, with_lag: bool) -> Subscription:
    try:
        return await catalogue.subscription(target, text, with_lag=with_lag)
    except SubscriptionNotFound:
        if not is_id(text):
            raise
    return await catalogue.client(target).subscription(text)  # scripts expect K2's own refusal


async def _remove_by_prefix(catalogue: Catalogue, target: Target, args: Namespace) -> None:
    subscriptions = await catalogue.subscriptions(target)
    now = catalogue.clock.now_ms()
    chosen = [
        subscription
        for subscription in subscriptions
        if subscription.name.lower().startswith(args.prefix.lower())
        and (args.older_than is None or subscription.created_ms <= parse_time(args.older_than, now))
    ]
    if not chosen:
        say(f"No subscription of {target.name} matches, so nothing was deleted.")
        return
    if not args.yes:
        say(aligned_table([_COLUMNS, *(_row(subscription, now) for subscription in chosen)]))
        await _confirm(chosen)

    def report(removal: Removal) -> None:
        _say_removal(removal)
        if args.json:
            print_json([_removal_json(removal)])

    await remove_subscriptions(catalogue, [(target, subscription) for subscription in chosen], report)


async def _confirm(chosen: list[Subscription]) -> None:
    lasting = [subscription for subscription in chosen if not is_temporary(subscription.name)]
    if len(lasting) < len(chosen) or not stdin.is_terminal():
        which = chosen[0].name
        if len(chosen) > 1:
            which = plural(len(chosen), "subscription")
        await stdin.confirm(f"delete {which}")
    for subscription in lasting:
        say(subscription_loss(subscription))
        await stdin.confirm("delete it", by_typing=subscription.name)


def _row(subscription: Subscription, now_ms: int) -> tuple[str, ...]:
    lag = subscription.lag.count
    return (
        subscription.name,
        subscription.id,
        subscription.start_at.type,
        iso(subscription.created_ms),
        format_duration((now_ms - subscription.created_ms) / 1000),
        "unknown" if lag is None else str(lag),
    )


async def prune(args: Namespace) -> int:
    if args.all_streams and args.stream:
        raise UsageError("--all-streams and --stream do not go together.", "Give one of them.")
    async with (
        options.catalogue(args, RequestBudget(_PRUNE_REQUESTS)) as catalogue,
        options.resources() as resources,
    ):
        if not args.dry_run:
            catalogue.require_writable("delete subscriptions")
        if args.all_streams:
            targets = await catalogue.all_targets()
        else:
            targets = [await catalogue.resolve()]
        report = await LeakFinder(catalogue, resources).find(
            targets, args.older_than, lambda _: say(f"Watching lag for {WATCH_SECONDS:.0f} s…")
        )
        if not args.json:
            _print_evidence(report.findings)
        for target, problem in report.problems:
            say(f"{target.name} was not looked at. {problem}")
        removals: dict[str, Removal] = {}
        try:
            await _remove_leaks(catalogue, report.findings, removals, args)
        finally:
            if args.json:
                for finding in report.findings:
                    print_json([_finding_json(finding, removals.get(finding.subscription.id))])
    return 1 if report.problems else 0


async def _remove_leaks(
    catalogue: Catalogue, findings: Sequence[LeakFinding], removals: dict[str, Removal], args: Namespace
) -> None:
    """Deletes the chosen ones, once the user agrees. Each result goes in `removals` as it comes."""

    def report(removal: Removal) -> None:
        removals[removal.subscription.id] = removal
        _say_removal(removal)

    chosen = [finding for finding in findings if finding.chosen]
    if any(finding.verdict is LeakVerdict.ABANDONED for finding in chosen):
        say(PAUSED_READER_CAVEAT)
    if not chosen:
        say("No subscription is shown to be dead. To delete one all the same: k2tui subs rm NAME")
    elif args.dry_run:
        say(f"{plural(len(chosen), 'subscription')} would be deleted. Nothing was changed.")
    else:
        if not args.yes:
            await stdin.confirm(f"delete {plural(len(chosen), 'subscription')}")
        leaks = [(finding.target, finding.subscription) for finding in chosen]
        await remove_subscriptions(catalogue, leaks, report)


def _say_removal(removal: Removal) -> None:
    name = f"{removal.subscription.name} from {removal.target.name}"
    if removal.error:
        say(f"Could not delete {name}. {removal.error.message}")
    elif removal.already_gone:
        say(f"Already gone: {name}.")
    else:
        say(f"Deleted {name}.")


def _removal_json(removal: Removal) -> dict[str, object]:
    return {
        "stream": removal.target.name,
        "subscription": removal.subscription.name,
        "id": removal.subscription.id,
        "deleted": removal.error is None,
        "error": removal.error and removal.error.message,
    }


def _finding_json(finding: LeakFinding, removal: Removal | None) -> dict[str, object]:
    return _removal_json(removal or Removal(finding.target, finding.subscription)) | {
        "deleted": removal is not None and removal.error is None,
        "chosen": finding.chosen,
        "verdict": finding.verdict.name.lower(),
        "evidence": finding.evidence,
        "created_ms": finding.subscription.created_ms,
        "lag": finding.subscription.lag.count,
    }


def _print_evidence(findings: Sequence[LeakFinding]) -> None:
    lines = aligned_table(
        (
            "delete" if finding.chosen else "keep",
            finding.target.name,
            finding.subscription.name,
            format_duration(finding.age_seconds),
            _lag(finding.subscription),
            finding.evidence,
        )
        for finding in findings
    ).splitlines()
    for verdict, group in groupby(zip(findings, lines, strict=True), lambda pair: pair[0].verdict):
        print_text("\n  ".join([f"{verdict.title}:", *(line for _, line in group)]))


def _lag(subscription: Subscription) -> str:
    count = subscription.lag.count
    if count is None:
        return "lag unknown"
    return f"lag {count:,}"
