"""The one exception that means that the user's input is at fault."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the line, the cause and the remedy."""
