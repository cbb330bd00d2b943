"""The SQL screen: screen.py lays out the editor, the rows and the chart, and runs the queries."""
