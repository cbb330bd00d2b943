"""The main screen. `screen` lays it out and keeps it current; each other module holds a group of commands."""
