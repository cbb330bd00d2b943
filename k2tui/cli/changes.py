"""`k2tui changes`: says what changed in the account, in some streams or in files."""

from argparse import Namespace

from k2tui.cli import options, stdout
from k2tui.cli.answers import print_answer
from k2tui.cli.check import FailIfAny
from k2tui.cli.progress import ProgressLine
from k2tui.scanning.changes import read_changes


async def changes(args: Namespace) -> None:
    stderr = ProgressLine()
    # Show the cost even with no terminal: every stream is read by default, and skipping may be billed.
    stderr.shows_cost = True
    with FailIfAny(args.fail_if_any, "change") as check:
        answer, scans = await stdout.while_open(read_changes(options.request(args), stderr, args.vs))
        check.count_found = lambda: len(answer.rows)
        if not answer.summary:
            check.doubt = "No stream had enough records to judge."
        print_answer(answer, stderr, as_json=args.json, shortfall=scans[0].shortfall)
        for scan in scans:
            scan.finish()
