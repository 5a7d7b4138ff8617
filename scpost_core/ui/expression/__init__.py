"""The Expression page's own controls and views."""
