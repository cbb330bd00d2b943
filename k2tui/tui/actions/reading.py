"""The keys that start, stop and steer a read, and that find or move a consumer's place in it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from k2tui.account.catalogue import Target
from k2tui.account.source import source_of
from k2tui.errors import K2tuiError, TooManySubscriptions, UsageError
from k2tui.model import Subscription, Window
from k2tui.reading import Phase, Plan
from k2tui.tui.actions.base import ActionGroup, command
from k2tui.tui.text import explain
from k2tui.tui.widgets.records_pane import CHOOSE_A_STREAM, message
from k2tui.workspace.feed import Feed, RecordRef, StreamFeed
from k2tui.workspace.investigation import slow_downloads
from k2tui.workspace.position import start_point
from k2tui.workspace.unhandled import UnhandledRecords
from k2tui.workspace.viewport import ConsumerPlace

_NAMING_S = 2


class ReadActions(ActionGroup):
    TITLE = "Read"

    @command("t", "Tail the stream")
    async def tail(self) -> None:
        from k2tui.tui.screens.dialog import Confirm

        targets = self._chosen_streams()
        not_live = [target for target in targets if self._phase(target) is not Phase.LIVE]
        loss = self._loss(not_live)
        if loss and not await self.app.push_screen_wait(Confirm("Start a tail?", loss, "Tail", danger=True)):
            return
        self._read(not_live, Plan())
        self._show(targets)
        self.view.viewport.follow()

    @command("r", "Replay the stream, from a time that you give")
    async def replay(self) -> None:
        from k2tui.tui.screens.replay import ReplayDialog

        targets = self._chosen_streams()
        workspace = self.workspace
        window = None
        if workspace.filter.window != Window():
            window = workspace.filter.window
        dialog = ReplayDialog(workspace.catalogue, targets, window, self.context.zone, self._loss(targets))
        if plan := await self.app.push_screen_wait(dialog):
            self._read(targets, plan)
            self._show(targets)

    @command("s", "Stop reading, or resume")
    def stop(self) -> None:
        feeds = [feed for feed in self.view.feeds if isinstance(feed, StreamFeed)]
        if not feeds:
            raise UsageError("Only the read of a stream can be stopped.")
        running = [feed for feed in feeds if not feed.snapshot().phase.has_ended]
        if not running:
            raise UsageError("This read has ended.", "Press t to tail, or r to replay.")
        resumes = any(feed.snapshot().phase is Phase.STOPPED for feed in running)
        for feed in running:
            if resumes:
                feed.reader.resume()
            else:
                feed.reader.stop()

    @command("ctrl+r", "Refresh the streams and subscriptions")
    def refresh(self) -> None:
        self.sidebar.reload()

    @command("H", "Show the health of the whole account")
    async def health(self) -> None:
        await self.sidebar.open_health()

    @command("C", "Clean up abandoned subscriptions")
    def clean_up(self) -> None:
        self.sidebar.clean_up(self.stream)

    @command("B", "Begin a new subscription at this record, or just after it")
    async def begin_subscription(self) -> None:
        from k2tui.reading.placement import Placer, switch_over_advice
        from k2tui.tui.screens.account_forms import StartForm, placing_dialog
        from k2tui.tui.screens.dialog import TextDialog

        workspace = self.workspace
        sidebar = self.sidebar
        feed, row = self.selected
        if feed.target is None:
            raise UsageError("That record is from a file.", "Open its stream to start a subscription there.")
        workspace.catalogue.require_writable("create a subscription")
        place = self.view.viewport.place
        unhandled = None
        if place and place.ref.feed is feed:
            rows = range(place.ref.row, row)
            unhandled = UnhandledRecords(place.name, feed.capture, rows, place.is_approximate)
        choice = await self.app.push_screen_wait(
            StartForm(workspace.catalogue, feed.target, self.selected.record, self.context.zone, unhandled)
        )
        if not choice:
            return
        name = choice.name
        source = source_of(workspace.catalogue, workspace.resources, feed.target)
        placer = Placer(source, name, start_point(feed.capture, row, after=choice.after))
        placement = await self.app.push_screen_wait(
            placing_dialog(name, placer, workspace.finish_before_exit)
        )
        sidebar.reload()
        if placement:
            old_name = unhandled.consumer if unhandled else None
            paragraphs = [placement.describe(), choice.saved_note, switch_over_advice(name, old_name)]
            advice = "\n\n".join(filter(None, paragraphs))
            await self.app.push_screen_wait(TextDialog(f"{name} is ready", advice))

    async def begin(self) -> None:
        """Opens the files or the streams that the run was started with, if there are any."""
        context = self.context
        workspace = self.workspace
        launch = context.launch
        if launch.files:
            context.records.say(message("Reading the file…"))
            workspace.open_files(
                launch.files, launch.decoding, launch.file_times, with_filters=launch.filter is None
            )
            return
        try:
            self._open(await self._launched_streams())
            context.records.say(CHOOSE_A_STREAM)
        except K2tuiError as error:
            context.records.say(explain(error))
        if workspace.views:
            context.show(workspace.views[0])
        else:
            self.choose_a_stream()

    async def _launched_streams(self) -> list[Target]:
        catalogue = self.workspace.catalogue
        settings = self.workspace.settings
        launch = self.context.launch
        # The command line's streams are not looked for in another profile, or in place of one that was typed.
        is_launch = self.workspace.plan is None and settings.stream in (None, *launch.streams[:1])
        names = launch.streams if is_launch else ()
        wants_all = launch.all_streams and self.workspace.plan is None
        if not (wants_all or names or settings.stream or settings.endpoint):
            return []
        self.context.records.say(message("Finding the stream…"))
        if wants_all:
            targets = await catalogue.all_targets()
        else:
            targets = await catalogue.resolve_many(names)
        with suppress(TimeoutError):  # an id is enough to read by
            async with asyncio.timeout(_NAMING_S):
                targets = await asyncio.gather(*map(catalogue.describe, targets))
        if targets and any(launch.times):
            with suppress(K2tuiError):  # the read will meet the same trouble, and show it
                await catalogue.now_ms(targets[0])
        return targets

    def choose_a_stream(self) -> None:
        self.context.screen.remove_class("-reading")
        if sidebar := self.context.sidebar:
            self.context.focus_sidebar(sidebar.streams)
        else:
            self.context.records.say(message("Every tab is closed", "", ("q", "quit")))

    def open(self, target: Target) -> None:
        """Goes to the stream's tab. Starts a read if there is none, or if the last ended with no records."""
        feed = self.workspace.feed_of(target)
        if feed is None or (not feed.capture and feed.snapshot().phase.has_ended):
            self._open([target])
        self._show([target])

    def try_again(self, freed: Target) -> None:
        """Restarts a read that failed at the limit of subscriptions, now that some are deleted."""
        feed = self.workspace.feed_of(freed)
        if feed and isinstance(feed.snapshot().error, TooManySubscriptions) and not feed.capture:
            self.workspace.read(freed, feed.plan)

    async def locate(self, target: Target, subscription: Subscription) -> None:
        """Goes to the first record that a consumer has not acked, offering the replay that this may need."""
        from k2tui.tui.screens.dialog import Confirm

        feed = self.workspace.feed_of(target)
        position = await self.workspace.locate(target, subscription.id)
        while position.replay:
            offer = f"{position.message}\n\nReplay {target.name} to find it? {self._loss([target])}"
            if not await self.app.push_screen_wait(
                Confirm(f"Where is {subscription.name}?", offer, "Replay")
            ):
                return
            feed = self.workspace.read(target, position.replay)
            self._show([target])
            if not await self._catches_up(feed):
                return
            position = await self.workspace.locate(target, subscription.id)
        if position.row is None:
            self.app.notify(position.message)
        elif feed and feed in self.workspace.feeds:
            ref = RecordRef(feed, position.row)
            where = "about here" if position.approximate else "here"
            label = f"{subscription.name} is {where}"
            self._show([target])
            self.view.viewport.place = ConsumerPlace(
                ref, label, position.message, subscription.name, position.approximate
            )
            self.context.reveal(ref)

    async def _catches_up(self, feed: Feed) -> bool:
        while feed in self.workspace.feeds and not (phase := feed.snapshot().phase).has_ended:
            if phase is Phase.LIVE:
                return True
            await asyncio.sleep(0.05)
        return False

    def _open(self, targets: Sequence[Target]) -> None:
        """Reads streams with the present plan. If that is a tail, dead-letter streams are replayed."""
        if targets:
            plan = self.workspace.plan or self.context.launch.plan_at(self.workspace.now_ms())
            dead_letters = Plan(replay=True) if plan == Plan() else None
            self._read(targets, plan, dead_letters)

    def _read(self, targets: Sequence[Target], plan: Plan, dead_letters: Plan | None = None) -> None:
        from k2tui.account.dead_letter_streams import is_dead_letter_stream

        workspace = self.workspace
        decoding = None
        if workspace.plan is None:  # the command line's decoding is only for the first read
            decoding = self.context.launch.decoding
        for target in targets:
            if dead_letters and is_dead_letter_stream(target):
                feed = workspace.read(target, dead_letters)
            else:
                feed = workspace.read(target, plan)
            if decoding:
                feed.stream.decoding = decoding.over(feed.decoding)
            workspace.plan = plan

    def _show(self, targets: Sequence[Target]) -> None:
        feed = self.workspace.feed_of(targets[0])
        if feed and len(targets) == 1:
            self.context.show(self.workspace.view_of(feed))
        else:
            self.context.show(self.view)

    def _chosen_streams(self) -> list[Target]:
        """The stream under the sidebar's cursor while the user is there, and else all in the tab."""
        view = self.workspace.view
        if self.sidebar.has_focus_within or view is None:
            return [self.sidebar.require_selected()]
        targets = [feed.target for feed in view.feeds if feed.target]
        if not targets:
            raise UsageError(
                "This tab's stream was not found.", "Press 1, and choose it there if it is listed."
            )
        return targets

    def _phase(self, target: Target) -> Phase | None:
        feed = self.workspace.feed_of(target)
        return feed.snapshot().phase if feed else None

    def _loss(self, targets: Sequence[Target]) -> str:
        """Says what new reads of these streams would throw away, if the user would miss it."""
        downloads = slow_downloads([feed for feed in map(self.workspace.feed_of, targets) if feed])
        return f"This drops {downloads}." if downloads else ""
