"""The drivers that run the loop, and the threads and event loops that run its tools."""
