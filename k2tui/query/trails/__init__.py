"""Follows a value through the records: to those that hold it, to the other ids in those, and so on.

    token   a word in a record that could be an id
    place   where a token stands: a header, a JSON path, or the word before it in a text
    event   a record, or in a record that batches several events, the one that holds the value
    trail   the values that belong to one thing, and so the records that hold any of them

`tokens.py` reads an event's tokens, `sightings.py` scans for values, `habits.py` learns how each place
behaves from a sample, `judging.py` tells a trail's own id from a shared one, and `follower.py` runs the hops.
"""
