"""Tools, their signatures, and their arguments."""
