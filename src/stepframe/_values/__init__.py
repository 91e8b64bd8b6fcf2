"""Plain values that every layer shares. Nothing heavy is imported here."""
