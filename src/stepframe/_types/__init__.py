"""Errors, deltas, results and usage: the plain values that every part shares."""
