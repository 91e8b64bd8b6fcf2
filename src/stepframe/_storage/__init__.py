"""Saved files and the session store, which share one format."""
