"""A shop's streams on a local K2, with an incident or two to look into.

facts.py holds the answers, story.py puts the demo on any `LocalK2`, and process.py runs it for the app.
"""
