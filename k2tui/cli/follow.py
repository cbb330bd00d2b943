"""`k2tui follow`: prints one thing's records from every stream, and lists its ids on stderr."""

from argparse import Namespace

from k2tui.cli import options, stdout
from k2tui.cli.progress import ProgressLine
from k2tui.cli.read import line_format
from k2tui.errors import K2tuiError
from k2tui.filters import EVERYTHING
from k2tui.model import Window
from k2tui.query.trails.follower import check_value
from k2tui.questions.follow import no_trail_note, trail_ids
from k2tui.questions.text import answer_text
from k2tui.scanning.download import open_download


async def follow(args: Namespace) -> None:
    check_value(args.value)
    line_format(args, EVERYTHING)  # refuses bad options before anything is downloaded
    stderr = ProgressLine()
    # Show the cost even with no terminal: every stream is read by default, and skipping may be billed.
    stderr.shows_cost = True
    async with open_download(options.request(args).with_account_defaults(), stderr) as download:
        trail = await download.trail(args.value, Window())
        wanted = trail.within(Window())
        form = line_format(args, wanted)
        count = await stdout.while_open(download.write_lines(wanted, form, stderr.write_around))
    ids = trail_ids(trail)
    if count:
        stderr.say(f"{ids.summary}:\n{answer_text(ids)}")
    elif not download.scan.shortfall:
        stderr.say(no_trail_note(trail))
    for caveat in ids.caveats:
        stderr.say_once(caveat)
    download.scan.finish()
    if args.fail_if_empty and not count:
        raise K2tuiError("No record matched.")
