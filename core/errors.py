"""The exceptions that are shown to users without a traceback."""


class UserError(Exception):
    """Something the user can mend. The message names the cause and the remedy."""


class Stopped(KeyboardInterrupt):
    """Training was interrupted, and saved what it had."""
