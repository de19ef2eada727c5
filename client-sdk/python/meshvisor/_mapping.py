"""One call of Executor.map. Its tasks have no futures, which would cost more than the calls."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from ._arguments import NO_TIMEOUT
from ._future import help_ms
from ._native import Task
from ._session import Session

Submit = Callable[[tuple[Any, ...]], tuple[Session, Task]]


class Mapping:
    def __init__(self, submit: Submit, inputs: Iterator[tuple[Any, ...]], ahead: int,
                 timeout: float | None) -> None:
        self._submit = submit
        self._inputs: Iterator[tuple[Any, ...]] | None = inputs
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._tasks = deque(map(submit, islice(inputs, ahead)))
        self._trouble: BaseException | None = None  # to be raised after the last of those
        self.has_begun = False
        if len(self._tasks) < ahead:
            self._inputs = None

    @property
    def has_inputs(self) -> bool:
        return self._inputs is not None

    def submit_next(self) -> None:
        try:
            if self._inputs:
                self._tasks.append(self._submit(next(self._inputs)))
        except StopIteration:
            self._inputs = None
        except Exception as error:
            self._inputs, self._trouble = None, error

    def submit_rest(self) -> None:
        while self._inputs:
            self.submit_next()

    def results(self) -> Iterator[Any]:
        self.has_begun = True
        tasks = self._tasks
        try:
            while tasks:
                session, task = tasks[0]
                if task.outcome is None:
                    self._await(session, task)
                tasks.popleft()
                result, error = session.read(task)
                if error is not None:
                    raise error
                self.submit_next()
                yield result
            if self._trouble:
                raise self._trouble
        finally:
            self._inputs = None
            while tasks:  # the newest first, which have not been sent
                session, task = tasks.pop()
                session.queue.withdraw(task)

    def _await(self, session: Session, task: Task) -> None:
        deadline = self._deadline
        session.queue.help(
            task, NO_TIMEOUT if deadline is None else help_ms(deadline - time.monotonic()))
        if task.outcome is None:
            raise TimeoutError()
