"""The error that users are meant to see."""


class CoterieError(Exception):
    """A fault in the input or set-up. Its message gives the value found and the remedy."""
