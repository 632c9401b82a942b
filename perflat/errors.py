"""The errors that reach users as a message rather than a traceback."""


class PerflatError(Exception):
    """Something that the user can mend. The message names the cause and the next step."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status
