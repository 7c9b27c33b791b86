"""The errors that users see. Each message says what went wrong and what to do about it."""


class GraphReActError(Exception):
    """The root of every error that the command line prints without a traceback."""


class ConfigError(GraphReActError):
    """A setting, template or model cannot be used."""


class InputError(GraphReActError):
    """A source, graph, run or checkpoint cannot be used."""


class StorageError(GraphReActError):
    """A file could not be read or written."""


class RunError(GraphReActError):
    """A job ended early. What it committed is kept, and the same command resumes it."""


class RequestError(GraphReActError):
    """One request to the LLM failed. Its node fails, and the run goes on."""


class EngineLost(GraphReActError):
    """An engine died. Its nodes are tried again on another."""
