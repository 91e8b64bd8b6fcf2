"""The two models, and the HTTP and price table that they share."""
