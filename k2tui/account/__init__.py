"""What the app and the commands do with an account: list, watch, send, redrive, clean up and check."""
