"""Tying spans of an answer to tool results."""
