"""Lets `python -m k2tui` stand for the command."""

from k2tui.cli import main

if __name__ == "__main__":
    main()
