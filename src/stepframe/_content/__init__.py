"""What messages and results hold, and what a model reads of it."""
