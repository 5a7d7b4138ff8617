"""The Budget and Report pages."""
