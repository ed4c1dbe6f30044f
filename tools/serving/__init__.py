"""Checks of a running `hone serve`."""
