"""Preparing a request, sending it, and reading the reply."""
