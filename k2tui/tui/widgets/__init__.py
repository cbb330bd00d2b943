"""The parts of the screen. Each is given values to show, and posts a message when the user acts."""
