"""Reads streams or files for a request, with no user interface: for the commands, Python and agents.

`request.py` says what to read. `scan.py` reads it once, for one query or into captures.
`download.py` keeps those captures, and answers any number of questions from them.
"""
