"""The one exception that means "mend your input"."""


class InputError(Exception):
    """Bad input or usage. The message names the file, the line, the cause and the mend."""
