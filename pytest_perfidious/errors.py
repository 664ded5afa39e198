"""The errors that users meet. Each message says what happened, why, and what mends it."""


class PerfidiousError(Exception):
    """The base of all our errors. pytest and `perfidious` show the message with no traceback."""


class SettingError(PerfidiousError, ValueError):
    """An option, ini key or argument has a value that cannot be used."""


class FileFormatError(PerfidiousError, ValueError):
    """A baseline, report or trace cannot be read. The message names the file and the place."""


class CounterIOError(PerfidiousError, OSError):
    """A counter cannot be opened, switched or read on this machine."""


class CounterOverflowError(PerfidiousError, OverflowError):
    """A count does not fit a signed 64-bit integer."""


class EventNotFoundError(PerfidiousError, LookupError):
    """No source knows an event by this name."""


class PmuNotFoundError(PerfidiousError, LookupError):
    """No PMU has this name or number."""


class NotCountedError(PerfidiousError):
    """The code ran, but there is no whole count of it. The message says why."""
