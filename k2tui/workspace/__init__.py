"""What the app has open: its reads, their captures and the views of them."""
