"""Checks with the official API clients and the real agents."""
