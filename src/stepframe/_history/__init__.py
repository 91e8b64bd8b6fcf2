"""The conversation as rows, as a DataFrame, and as OpenAI-style messages."""
