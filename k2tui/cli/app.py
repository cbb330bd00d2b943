"""`k2tui`, `k2tui demo` and `k2tui open`: the app, inside everything that must be cleaned up after it."""

import asyncio
import gc
import os
import sys
from argparse import Namespace
from contextlib import AsyncExitStack, suppress
from copy import copy
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from msgspec.structs import replace

from k2tui.cli import options
from k2tui.cli.lifecycle import crash_report, current_shutdown
from k2tui.cli.output import say
from k2tui.config import Paths, Settings
from k2tui.errors import UsageError
from k2tui.model import Decoding, Window
from k2tui.units import now_ms

if TYPE_CHECKING:
    from k2tui.tui.context import Launch, Outcome
    from k2tui.workspace.resume_file import KeptRun

_SLOW_CLEAN_UP_S = 1


async def app(args: Namespace) -> None:
    if args.resume:
        _refuse_other_choices(args)
        await _resume(args)
    else:
        await _show_and_go_on(args, options.settings(args), _launch(args))


async def _show_and_go_on(args: Namespace, settings: Settings, launch: "Launch") -> None:
    """Runs the app, and then the demo or a resumed run if the user asked for one there."""
    from k2tui.tui.context import Outcome  # only now, so that a bad argument is refused before Textual loads

    try:
        outcome = await _show(settings, Paths.default(), launch)
    finally:
        if launch.resumed:
            launch.resumed.folder.release(keep_contents=True)
    if outcome is Outcome.DEMO:
        current_shutdown.get().call_off()
        args.stream, args.streams = None, []
        await demo(args)
    elif outcome is Outcome.RESUME:
        current_shutdown.get().call_off()
        args.stream = args.profile = args.account = args.endpoint = None  # those were for the other run
        await _resume(args)


def _refuse_other_choices(args: Namespace) -> None:
    has_streams = args.streams or args.all_streams or args.endpoint
    has_window = args.replay or args.since or args.until
    has_decoding = options.request(args).decoding.unmasked != Decoding()
    if has_streams or has_window or has_decoding or args.filter:
        raise UsageError(
            "--resume brings back the run's own streams, times, filters and decoding.",
            "Leave out the options for those, and change them in the app.",
        )


async def _resume(args: Namespace) -> None:
    from k2tui.workspace.resume_file import claim_latest, kept_runs

    runs = kept_runs(Paths.default())
    for problem in runs.problems:
        say(str(problem))
    ended = claim_latest(runs)
    settings = _resumed_settings(args, ended.run)
    _require_terminal()
    _load_app()
    from k2tui.tui.context import Launch

    await _show_and_go_on(args, settings, Launch(files=ended.run.files, resumed=ended))


def _resumed_settings(args: Namespace, run: "KeptRun") -> Settings:
    """Returns the run's settings, except where an option says otherwise. The token is found as usual."""
    args = copy(args)
    args.profile = args.profile or run.profile
    args.account = args.account or run.account_id
    args.read_only = args.read_only or run.read_only
    if args.mask is None:
        args.mask = run.mask or bool(args.mask_field)
    args.mask_field = [*run.mask_fields, *args.mask_field]
    settings = options.settings(args, saved_token=not run.files)
    for stream in run.streams:
        if stream.endpoint and settings.api_base_url == run.api_base_url:
            settings = replace(settings, stream=stream.stream_id, endpoint=stream.endpoint)
    return settings


async def demo(args: Namespace) -> None:
    from k2tui.demo import facts
    from k2tui.demo.process import demo_server

    async with AsyncExitStack() as stack:
        starting = asyncio.create_task(stack.enter_async_context(demo_server()))
        await asyncio.sleep(0)  # its process starts while this one loads Textual
        try:
            launch = _launch(args)
            launch = replace(launch, plan=replace(launch.plan, replay=True), demo=True)
        except BaseException:
            starting.cancel()
            await asyncio.wait([starting])
            raise
        settings = replace(await starting, stream=args.stream or facts.ORDERS, read_only=args.read_only)
        mask = bool(args.mask_field) if args.mask is None else args.mask
        settings = replace(settings, mask=mask, mask_fields=tuple(args.mask_field))
        # The demo's subscriptions die with its server, so they have no place in the user's journal.
        state = Path(stack.enter_context(TemporaryDirectory(prefix="k2tui-demo-")))
        await _show(settings, replace(Paths.default(), state=state), launch)


async def open_file(args: Namespace) -> None:
    files = tuple(dict.fromkeys(args.files))
    if Path("-") in files:
        _take_keys_from_terminal()
    await _show_and_go_on(args, options.settings(args, saved_token=False), _launch(args, files))


def _take_keys_from_terminal() -> None:
    """Puts the terminal on descriptor 0, where Textual reads keys, and the pipe behind `sys.stdin`."""
    if os.isatty(0):
        raise UsageError("Nothing is piped in.", "Give a file, or a pipe such as: cat FILE | k2tui open -")
    device = Path("CONIN$" if sys.platform == "win32" else "/dev/tty")
    with suppress(OSError), device.open("r+b", buffering=0) as terminal:  # `_launch` reports none
        sys.stdin = os.fdopen(os.dup(0))
        os.dup2(terminal.fileno(), 0)


def _launch(args: Namespace, files: tuple[Path, ...] = ()) -> "Launch":
    request = options.request(args)
    request.filter(now_ms())  # refuses a bad one before the screen is taken over
    window = request.window(now_ms())
    _require_terminal()

    _load_app()  # here, so that `demo` overlaps it with its server's start
    from k2tui.reading import Plan
    from k2tui.tui.context import Launch

    decoding = request.decoding.unmasked  # the workspace takes its masking from the settings
    launch = Launch(
        files=files,
        file_times=request.file_times,
        filter=request.filter_text if request.filters else None,
        decoding=None if decoding == Decoding() else decoding,
    )
    if files:
        return launch
    return replace(
        launch,
        streams=tuple(args.streams),
        all_streams=args.all_streams,
        plan=Plan(window, args.replay or window != Window(), skip=not args.no_skip),
        times=(args.since, args.until),
    )


def _require_terminal() -> None:
    if not (os.isatty(0) and os.isatty(2)):
        raise UsageError("The app needs a terminal.", "In a script, use `k2tui tail` or `k2tui replay`.")


def _load_app() -> None:
    """Imports the app, which is slow, and keeps the garbage collector away from all that this makes."""
    gc.disable()
    import_module("k2tui.tui.app")
    gc.freeze()  # a collection that walked all of Textual would hold up a frame
    gc.set_threshold(5000)  # and so would a rare, large one
    gc.enable()


async def _show(settings: Settings, paths: Paths, launch: "Launch") -> "Outcome | None":
    from k2tui.tui.app import K2App
    from k2tui.workspace.workspace import Workspace

    async with AsyncExitStack() as after, Workspace(settings, paths) as workspace:
        app, shutdown = K2App(workspace, launch), current_shutdown.get()
        shutdown.restore_terminal = app.restore_terminal
        try:
            return await app.run_async(quit=shutdown.quit)
        finally:
            shutdown.begin()
            for bug in app.bugs.values():
                say(crash_report(bug, "went on after this error"))
            workspace.listen(say)
            if workspace.keeper.is_keeping and not launch.demo:
                say("Your unsaved marks and notes are kept. To reopen them, run: k2tui --resume")
            notice = "Deleting the temporary subscription. Ctrl+C leaves it for the next run."
            after.callback(asyncio.get_running_loop().call_later(_SLOW_CLEAN_UP_S, say, notice).cancel)
