"""One file for each provider, with its rules and its stream of events."""
