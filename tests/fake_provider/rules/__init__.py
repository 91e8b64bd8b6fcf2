"""What each vendor refuses. A check takes the request and the server, and raises Refusal."""
