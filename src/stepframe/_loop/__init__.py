"""The one loop. It yields deltas and effects, and a driver does the I/O."""
