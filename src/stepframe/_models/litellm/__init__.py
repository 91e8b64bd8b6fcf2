"""The default model. All knowledge of LiteLLM's insides is in this package."""
