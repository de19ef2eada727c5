"""One exception for each verdict but success."""

# The arguments of error_for.
Verdict = tuple[int, bytes, bool, int, int, int, str]


class LibraryError(OSError):
    """The compiled part of this package could not be loaded."""


class CallError(Exception):
    """A call did not succeed. The subclass says why."""

    def __init__(self, message: str, started: bool = False, signal: int = 0, crash_id: int = 0,
                 result: int = 0, cause: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.started = started  # false only if the call certainly never ran
        self.signal = signal  # that ended the worker, or 0
        self.crash_id = crash_id  # or 0
        self.result = result
        self.cause = cause  # of that crash, such as "signal"; or empty


class Failed(CallError):
    """The program ran the call, and did not do it."""


class Crashed(CallError):
    """The worker died on this call."""


class Interrupted(CallError):
    """The worker died on another call, or was stopped."""


class TimedOut(CallError, TimeoutError):
    """The caller's own timeout passed, or a pool's."""


class NotRunning(CallError):
    """The program is stopped, or has failed."""


class NoProgram(CallError):
    """The supervisor has no program of that name."""


class TooLarge(CallError):
    """The request is larger than the program takes, or a task's result than a pool carries."""


class Busy(CallError):
    """The program's queue is full, or it has no free task page."""


class Denied(CallError):
    """This caller may not do that."""


class Disconnected(CallError):
    """There is no supervisor, or it went away."""


# By their numbers in enum mesh_status.
VERDICTS: dict[int, type[CallError]] = {
    1: Failed,
    2: Crashed,
    3: Interrupted,
    4: TimedOut,
    5: NotRunning,
    6: NoProgram,
    7: TooLarge,
    8: Busy,
    9: Denied,
    10: Disconnected,
}


def error_for(status: int, message: bytes, started: bool = False, signal: int = 0,
              crash_id: int = 0, result: int = 0, cause: str = "") -> CallError:
    # A worker's last words may be any bytes.
    return VERDICTS[status](message.decode(errors="replace"), started, signal, crash_id, result,
                            cause)
