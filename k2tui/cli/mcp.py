"""`k2tui mcp`: serves the questions to a coding agent."""

from argparse import Namespace
from functools import partial
from importlib.util import find_spec

from k2tui.cli import options, stdin
from k2tui.cli.lifecycle import crash_report
from k2tui.cli.output import say
from k2tui.errors import ConfigError, install_advice


async def mcp(args: Namespace) -> None:
    if find_spec("mcp") is None:
        raise ConfigError("`k2tui mcp` needs the mcp extra.", install_advice("mcp"))
    from k2tui.agents.server import AgentServer
    from k2tui.agents.session import AgentSession

    if args.mask is None:
        args.mask = True
    if stdin.is_terminal():
        say("An MCP client should start this server. It is waiting for one on stdin; Ctrl+C ends it.")
    async with AgentSession(options.request(args), partial(options.settings, args), say) as session:
        await AgentServer(session, crash_report).serve_stdio()
