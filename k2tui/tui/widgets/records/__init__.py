"""The records pane: a filter box, a histogram, and a list that draws only the rows in view.

`viewport` knows which rows those are, `columns` what is shown of each and how wide, `lines` paints
them, `table` takes the keys and the mouse, and `pane` puts the parts together.
"""
