"""The server, and the widgets that pages share."""
