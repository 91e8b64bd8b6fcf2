"""Pure logic: tools, rows, requests, replies and outputs. No I/O."""
