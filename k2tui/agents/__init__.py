"""`k2tui mcp`: the questions as tools for coding agents, over the Model Context Protocol.

`tools.py` has what an agent reads: each tool's description and arguments. `session.py` answers the calls,
`replies.py` bounds each result, and `server.py` alone knows the protocol.
"""
