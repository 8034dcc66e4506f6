"""The errors that users can cause, and mend. Anything else that is raised is a bug."""


class MdemError(Exception):
    """A problem with a stable `code` for programs, and a `detail` that gives people the cause and what to do."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return self.detail


class ImageError(MdemError):
    """One image cannot be read or cannot be judged. Other images are not affected."""


class OptionError(MdemError):
    """An option has a value that makes no sense, such as a label that the model does not know."""


class ModelError(MdemError):
    """The model cannot be loaded, or its device does not work."""


class DataError(MdemError):
    """A data set, track or output folder cannot be used as it is."""
