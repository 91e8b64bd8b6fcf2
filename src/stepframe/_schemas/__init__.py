"""Validating values against JSON Schemas and Pydantic types."""
