"""The exception that reports invalid user input."""


class DpobsError(Exception):
    """Invalid input or configuration. The message is one line with the file or key, the cause and the remedy."""
