"""Serves a session's tools over the Model Context Protocol, on stdin and stdout."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from k2tui import __version__
from k2tui.agents.replies import error_text, reply_json
from k2tui.agents.session import AgentSession
from k2tui.agents.tools import INSTRUCTIONS, MASKING_INSTRUCTIONS, TOOLS
from k2tui.background import cancel_and_wait, in_background
from k2tui.errors import K2tuiError
from k2tui.reading import Phase, Progress
from k2tui.units import format_duration, format_size, plural

_REPORT_SECONDS = 1.0


class AgentServer:
    """`crash_report` words an unexpected error without its message, which could hold a record."""

    def __init__(self, session: AgentSession, crash_report: Callable[[BaseException], str]) -> None:
        self._session = session
        self._crash_report = crash_report
        self._calls: set[asyncio.Task[types.CallToolResult]] = set()
        instructions = INSTRUCTIONS
        if session.is_masked:
            instructions += MASKING_INSTRUCTIONS
        self.protocol: Server[Any] = Server(
            "k2tui",
            version=__version__,
            instructions=instructions,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def serve_stdio(self) -> None:
        """Returns when the client has gone, and every call has ended."""
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        finally:
            serving.cancel()  # and not waited for: it may be stuck writing to a client that does not read
            await cancel_and_wait(*self._calls)

    async def _serve(self) -> None:
        async with stdio_server(stdin=_Stdin()) as (incoming, outgoing):
            await self.protocol.run(incoming, outgoing, self.protocol.create_initialization_options())

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        hints = types.ToolAnnotations(read_only_hint=True, open_world_hint=True)
        tools = [
            types.Tool(name=name, description=tool.description, input_schema=tool.schema, annotations=hints)
            for name, tool in TOOLS.items()
        ]
        return types.ListToolsResult(tools=tools)

    async def _call_tool(
        self, context: ServerRequestContext[Any], parameters: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # The call is a task of its own, since anyio would cancel every step of its clean-up too.
        call = asyncio.create_task(self._result(parameters.name, parameters.arguments or {}))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        waited_s = 0.0
        try:
            while True:
                await asyncio.wait([call], timeout=_REPORT_SECONDS)
                if call.done():
                    return call.result()
                waited_s += _REPORT_SECONDS  # the protocol wants a number that only rises
                await context.session.report_progress(waited_s, None, _progress_text(self._session.progress))
        finally:
            call.cancel()

    async def _result(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """The result is text alone. As structured content, a client would round ids of 64 bits."""
        is_error = True
        try:
            text = reply_json(await self._session.call(tool, arguments))
            is_error = False
        except K2tuiError as error:
            text = error_text(str(error))
        except Exception as error:  # noqa: BLE001 - the SDK would send and log its message
            text = self._crash_report(error)
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)


def _progress_text(progress: Progress | None) -> str:
    if progress is None:
        return "Working out the answer"
    if progress.trouble:
        return f"Retrying: {progress.trouble.message}"
    parts = [f"Read {plural(progress.records, 'record')}", format_size(progress.bytes)]
    if progress.phase is Phase.SKIPPING:
        parts[0] = f"Skipped {plural(progress.skipped_batches, 'older batch')}"
    if progress.fraction is not None:
        parts.append(f"{progress.fraction:.0%}")
    if progress.seconds_left is not None:
        parts.append(f"{format_duration(progress.seconds_left)} left")
    return ", ".join(parts)


class _Stdin(anyio.AsyncFile[str]):
    """The client's messages. Unlike the SDK's reader, it does not hold up the exit after a signal."""

    def __init__(self) -> None:
        super().__init__(open(os.dup(0), encoding="utf-8", errors="replace"))  # noqa: PTH123, SIM115
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)  # so that a token command cannot read the messages

    async def readline(self) -> str:
        return await in_background(self.wrapped.readline)
