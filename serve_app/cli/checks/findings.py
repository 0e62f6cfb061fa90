"""A check yields each error as a plain `str`, and each non-fatal finding as a `CheckWarning`."""


class CheckWarning(str):
    """Printed after its `label`, without affecting the exit code."""

    label = "warning"


class SkippedCheck(CheckWarning):
    label = "not checked"
