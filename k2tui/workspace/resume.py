"""Opens what an ended run had open, and gives its marks back to their records."""

import asyncio
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from k2tui.account.catalogue import Target
from k2tui.errors import FileError, FilterError, K2tuiError
from k2tui.filters import Field, parse
from k2tui.workspace.feed import Feed, FileFeed, RecordRef
from k2tui.workspace.resume_file import EndedRun, KeptRun, KeptStream, KeptTab
from k2tui.workspace.view import View
from k2tui.workspace.workspace import Workspace


async def resume(workspace: Workspace, ended: EndedRun) -> list[str]:
    """Returns sentences on what is not as it was. A stream that cannot be read still gets its tab."""
    run = ended.run
    if run.files:
        feeds = await _open_files(workspace, run)
    else:
        feeds = await _open_streams(workspace, run)
    tabs: list[tuple[View, KeptTab]] = []
    for feed, kept in zip(feeds, run.streams, strict=True):
        if feed not in workspace.feeds:  # the user closed it while the files were loading
            feed = workspace.add_missing(kept, FileError("This tab was closed while it was being resumed."))
        feed.stream.decoding = kept.decoding or feed.decoding
        feed.marks.resume(kept.marks, partial(_show_first_mark, workspace, feed))
        tabs.append((workspace.view_of(feed), kept.tab))
    if workspace.all:
        tabs.append((workspace.all, run.all_tab))
    notices = [notice for view, kept_tab in tabs if (notice := _restore_tab(view, kept_tab))]
    workspace.adapt_filters()
    if views := workspace.views:
        workspace.show(views[min(max(run.current, 0), len(views) - 1)])
    workspace.keeper.take_over(ended)
    if not run.files and run.api_base_url != workspace.settings.api_base_url:
        notices.append(f"That run read from {run.api_base_url or 'Cloudflare'}, and this one does not.")
    return notices


async def _open_streams(workspace: Workspace, run: KeptRun) -> list[Feed]:
    catalogue = workspace.catalogue

    async def find(kept: KeptStream) -> Target | K2tuiError:
        try:
            target = await catalogue.resolve(kept.stream_id or kept.title)
        except K2tuiError as error:
            return error
        return await catalogue.describe(replace(target, name=kept.title))

    targets = await asyncio.gather(*map(find, run.streams))
    feeds: list[Feed] = []
    for kept, target in zip(run.streams, targets, strict=True):
        if isinstance(target, K2tuiError):
            feeds.append(workspace.add_missing(kept, target))
        else:
            feeds.append(workspace.read(target, kept.plan))
            workspace.plan = workspace.plan or kept.plan
    return feeds


async def _open_files(workspace: Workspace, run: KeptRun) -> list[Feed]:
    paths = [path for path in run.files if str(path) != "-"]
    decoding = None
    if len({kept.decoding for kept in run.streams}) == 1:
        decoding = run.streams[0].decoding
    await asyncio.wait([workspace.open_files(paths, decoding, run.file_times, with_filters=False)])
    loaded = [feed for feed in workspace.feeds if isinstance(feed, FileFeed)]
    feeds: list[Feed] = []
    for kept in run.streams:
        of_file = [feed for feed in loaded if feed.file.absolute_name == kept.file]
        found = [feed for feed in of_file if feed.title == kept.title] or of_file
        if found:
            loaded.remove(found[0])
            feeds.append(found[0])
        elif kept.file == "-":
            feeds.append(workspace.add_missing(kept, FileError("These records were piped in, and are gone.")))
        else:
            feeds.append(workspace.add_missing(kept, FileError(f"{kept.file} no longer holds this stream.")))
    workspace.close([feed for feed in loaded if not feed.marks.has_unsaved_work])  # the user had closed them
    return feeds


def _restore_tab(view: View, kept: KeptTab) -> str:
    """Returns a sentence if the tab's filter could not be brought back."""
    with suppress(FilterError):  # the file was edited by hand
        if kept.columns is not None:
            view.chosen_columns = list(map(Field.parse, kept.columns))
    try:
        if kept.filter is not None or kept.had_secret_filter:
            view.set_filter(parse(kept.filter or "", now_ms=0))
    except FilterError as error:
        return f"The filter of {view.title} cannot be used. {error.message}"
    if kept.had_secret_filter:
        return f"The filter of {view.title} held a secret, so it was not kept."
    return ""


def _show_first_mark(workspace: Workspace, feed: Feed, row: int) -> None:
    """Selects a record that was found again, in each of its tabs that has no selection yet."""
    for view in workspace.views:
        if feed in view.feeds and view.viewport.resting is None:
            view.viewport.rest_on(RecordRef(feed, row))
