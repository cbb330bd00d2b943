"""Prints each figure beside its target, and exits 1 on a wrong result or a figure past its limit.

Targets and limits are for the usual size on two idle cores, so they are not applied at another scale. Above
1, a section also runs at the usual size, and fails if a job's processor time grew faster than its records.
"""

import os
import shutil
import sys
import time
import traceback
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module
from tempfile import TemporaryDirectory

import psutil

from tests.benchmarks.report import HEADING, Row

_USUAL_SECTIONS = ("race", "app", "shapes", "files", "patterns", "changes", "masking", "consumer")
_OTHER_SECTIONS = ("streams", "signals")
_PEERS = {"race": "node", "consumer": "node", "app": "jq", "files": "jq"}
_SHORTEST_CPU_SECONDS = 0.2  # less is too coarsely counted to give a ratio


def _arguments():
    parser = ArgumentParser(
        "python -m tests.benchmarks", description=__doc__, formatter_class=RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="SECTION",
        help=f"{', '.join(_USUAL_SECTIONS)}; and only if named, {', '.join(_OTHER_SECTIONS)}",
    )
    parser.add_argument("--scale", type=float, default=1, help="so many times the usual number of records")
    arguments = parser.parse_args()
    arguments.sections = arguments.sections or _USUAL_SECTIONS
    if arguments.scale <= 0:
        parser.error("The scale must be more than 0.")
    for name in arguments.sections:
        if name not in _USUAL_SECTIONS + _OTHER_SECTIONS:
            parser.error(f"There is no section named {name}. --help lists them.")
        if name in _PEERS and not shutil.which(_PEERS[name]):
            parser.error(f"{name} needs {_PEERS[name]}. Install it, or name the other sections.")
    return arguments


def _isolate(home):
    """Keeps the user's own account, settings and masking key out of every run."""
    for name in list(os.environ):
        if name.startswith(("CLOUDFLARE_", "K2_", "K2TUI_")):
            del os.environ[name]
    for kind in ("CONFIG", "STATE", "CACHE", "DATA"):
        os.environ[f"XDG_{kind}_HOME"] = f"{home}/{kind}"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile k2tui as it starts


def _growth(usual_rows, larger_rows, scale):
    usual_seconds = {row.what: row.cpu_seconds for row in usual_rows}
    for row in larger_rows:
        if row.cpu_seconds is not None:
            growth = row.cpu_seconds / max(usual_seconds[row.what], _SHORTEST_CPU_SECONDS)
            yield Row(f"Growth of {row.what}", growth, "times", target=1.25 * scale, limit=2 * scale)


def _printed(rows, *, is_judged):
    for row in rows:
        print(row.line(is_judged=is_judged), flush=True)
        yield row


def _judged_rows(section, scale):
    """Runs a section and prints its rows. Yields those to which targets and limits apply."""
    usual_rows = []
    if scale >= 1:
        for row in _printed(section.rows(1), is_judged=True):
            usual_rows.append(row)
            yield row
    if scale != 1:
        print(f"At {scale:g} times the usual size:")
        scaled_rows = list(_printed(section.rows(scale), is_judged=False))
        if scale > 1:
            yield from _printed(_growth(usual_rows, scaled_rows, scale), is_judged=True)


def main():
    arguments = _arguments()
    missed, failed = [], []
    with TemporaryDirectory() as home:
        _isolate(home)
        for name in arguments.sections:
            section = import_module(f"tests.benchmarks.{name}")
            print(f"\n## {name}: {section.__doc__.splitlines()[0]}\n{HEADING}", flush=True)
            started = time.monotonic()
            psutil.cpu_times_percent()
            try:
                for row in _judged_rows(section, arguments.scale):
                    if row.is_past_limit:
                        failed.append(f"{name}: {row.what}")
                    elif row.misses_target:
                        missed.append(f"{name}: {row.what}")
            except Exception:  # noqa: BLE001 - the other sections still run
                traceback.print_exc()
                failed.append(f"{name}: a wrong result or an error")
            print(f"That took {time.monotonic() - started:.0f} s.")
            if (stolen := getattr(psutil.cpu_times_percent(), "steal", 0)) >= 1:
                print(f"This virtual machine's host took {stolen:.0f}% of the time, so these are too slow.")
    for title, names in (("Missed a target, within its limit", missed), ("Failed", failed)):
        if names:
            print(f"\n{title}:", *names, sep="\n  ")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
