"""`k2tui subs prune`: shows the evidence on each subscription, and deletes those shown to be dead."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import groupby

from k2tui.account.catalogue import Catalogue, Target
from k2tui.account.cleanup import PAUSED_READER_CAVEAT, WATCH_SECONDS, Finding, Surveyor, Verdict
from k2tui.account.removal import Removal, remove_subscriptions
from k2tui.api import RequestBudget
from k2tui.cli import options, stdin
from k2tui.cli.output import print_text, say, table
from k2tui.errors import UsageError
from k2tui.model import Subscription
from k2tui.units import format_duration, plural

_REQUESTS = 250  # enough to watch 20 streams, and a fifth of what Cloudflare allows a user in five minutes


async def prune(args: Namespace) -> int:
    if args.all_streams and args.stream:
        raise UsageError("--all-streams and --stream do not go together.", "Give one of them.")
    async with Catalogue(options.settings(args), RequestBudget(_REQUESTS)) as catalogue, options.run() as run:
        if not args.dry_run:
            catalogue.require_writable("delete subscriptions")
        if args.all_streams:
            targets = [catalogue.target(stream) for stream in await catalogue.streams()]
        else:
            targets = [await catalogue.resolve()]
        survey = await Surveyor(catalogue, run).survey(
            targets, args.older_than, lambda _: say(f"Watching lag for {WATCH_SECONDS:.0f} s…")
        )
        _print_evidence(survey.findings)
        for target, problem in survey.problems:
            say(f"{target.name} was not looked at. {problem}")
        chosen = [finding for finding in survey.findings if finding.chosen]
        if any(finding.verdict is Verdict.ABANDONED for finding in chosen):
            say(PAUSED_READER_CAVEAT)
        if not chosen:
            say("No subscription is shown to be dead. To delete one all the same: k2tui subs rm NAME")
        elif args.dry_run:
            say(f"{plural(len(chosen), 'subscription')} would be deleted. Nothing was changed.")
        else:
            if not args.yes:
                await stdin.confirm(f"delete {plural(len(chosen), 'subscription')}")
            await remove_all(catalogue, [(each.target, each.subscription) for each in chosen])
    return 1 if survey.problems else 0


async def remove_all(catalogue: Catalogue, chosen: Sequence[tuple[Target, Subscription]]) -> None:
    """Reports each result as it comes, and raises at the end if any failed."""
    await remove_subscriptions(catalogue, chosen, _report)


def _report(removal: Removal) -> None:
    name = f"{removal.subscription.name} from {removal.target.name}"
    if removal.error:
        say(f"Could not delete {name}. {removal.error.message}")
    else:
        say(f"Already gone: {name}." if removal.already_gone else f"Deleted {name}.")


def _print_evidence(findings: Sequence[Finding]) -> None:
    lines = table(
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
    return "lag unknown" if count is None else f"lag {count:,}"
