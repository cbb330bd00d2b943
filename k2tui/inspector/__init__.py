"""What the app and the commands both call."""
