"""The supervisor with the hooks of tests/faults/, which count and fail its allocations."""

import json
import socket

from polling import PATIENCE_SECONDS
from supervisor import Supervisor, built


class HookedSupervisor(Supervisor):
    def command(self, *flags):
        return [built("tests/faults/hooked"), *super().command(*flags)[1:]]

    def start(self, *flags, **options):
        self._hooks, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._hooks.settimeout(PATIENCE_SECONDS)
        self._connections.append(self._hooks)
        with theirs:
            self.hooks_fd = theirs.fileno()
            return super().start(*flags, env={"HOOKS_FD": str(self.hooks_fd)},
                                 pass_fds=[self.hooks_fd], **options)

    def order(self, asks=False):
        """Returns the census, or None while it is at work. With `asks`, allocations can fail."""
        self._hooks.send(bytes([asks]))
        answer = self._hooks.recv(1024)
        assert answer, f"the supervisor has died: {self.stderr[-4000:]}"
        return json.loads(answer)
