"""Reads streams or files for a request, with no user interface: for the commands, Python and agents.

`request.py` says what to read. `scan.py` reads it once, for one query or into captures.
`held.py` answers any number of questions from captures. `download.py` gives it those of one scan, and
`kept_streams.py` those of a server, which grow from one question to the next.
"""
