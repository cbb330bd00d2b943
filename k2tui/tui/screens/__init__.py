"""The dialogs that open over the main screen, and the SQL screen."""
