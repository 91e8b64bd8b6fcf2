"""The one error of this package."""


class LocalModelError(RuntimeError):
    """The model could not be fetched or served; the message says what to do."""
