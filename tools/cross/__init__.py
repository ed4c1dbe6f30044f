"""Checks of builds for other systems."""
