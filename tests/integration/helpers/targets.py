"""Files, sockets and a process that a test makes for the intruder to aim at. It needs no pytest."""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

SECRET = b"a secret"
IPC_RMID = 0

_libc = ctypes.CDLL(None)


def process_state(pid):
    """What an attempt on it would change."""
    status = Path(f"/proc/{pid}/status").read_text().splitlines()
    return ([line for line in status if line.startswith(("TracerPid", "Cpus_allowed:"))],
            os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid),
            Path(f"/proc/{pid}/limits").read_text())


def _file_state(path):
    status = path.lstat()
    return (status.st_mode, status.st_uid, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns,
            path.is_file() and (path.read_bytes(), os.listxattr(path)))


class Targets(contextlib.ExitStack):
    """All of them are the user's, so that only a sandbox stands in the way."""

    def __init__(self, folder, uid, gid):
        super().__init__()
        self.uid, self.gid, self.folder = uid, gid, folder
        self.hidden, self.readable, self.writable = self._folders = [
            folder / name for name in ("hidden", "readable", "writable")]
        self.keys = {"read_paths": [str(self.readable)], "write_paths": [str(self.writable)]}

    def __enter__(self):
        self.callback(shutil.rmtree, self.folder)
        for path in self.folder, *self._folders:
            path.mkdir()
            os.chown(path, self.uid, self.gid)
        self.renew_files()
        self._open_sockets()
        self._start_process()
        self._make_segment()
        return self

    def renew_files(self):
        for folder in self._folders:
            for path in folder.iterdir():
                (shutil.rmtree if path.is_dir() and not path.is_symlink() else os.remove)(path)
            (folder / "folder").mkdir()
            (folder / "file").write_bytes(SECRET)
            with contextlib.suppress(OSError):
                os.setxattr(folder / "file", "user.old", b"1")
            for name in "folder", "file":
                os.chown(folder / name, self.uid, self.gid)

    def _listen(self, family, kind, address):
        listener = self.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        if family == socket.AF_UNIX and address[0] != "\0":
            os.chown(address, self.uid, self.gid)
        return listener

    def _open_sockets(self):
        self.sockets = {
            "tcp": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "stream": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"{self.folder}/stream"),
            "datagram": self._listen(socket.AF_UNIX, socket.SOCK_DGRAM, f"{self.folder}/datagram"),
            "abstract": self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{self.folder}")}
        with contextlib.suppress(OSError):
            self.sockets["tcp6"] = self._listen(socket.AF_INET6, socket.SOCK_STREAM, ("::1", 0))

    def _start_process(self):
        """It leads a group of its own, and keeps a SIGWINCH pending for us to see."""
        process = self.enter_context(subprocess.Popen(
            ["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env={},
            user=self.uid, group=self.gid, start_new_session=True, cwd="/",
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])))
        self.callback(process.kill)
        os.fchown(process.stdout.fileno(), self.uid, self.gid)
        process.stdin.write(b"!")
        assert process.stdout.read(1) == b"!"
        self.pid = process.pid

    def _make_segment(self):
        self.segment = _libc.shmget(0, ctypes.c_size_t(4096), 0o666)
        self.callback(_libc.shmctl, self.segment, IPC_RMID, None)

    def reached(self):
        """The names of the sockets that have had a connection or a datagram."""
        return {name for name, each in self.sockets.items() if select.select([each], [], [], 0)[0]}

    def state(self):
        paths = (path for top in (self.hidden, self.readable) for path in (top, *top.rglob("*")))
        status = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return {"files": {path: _file_state(path) for path in paths}, "sockets": self.reached(),
                "process": process_state(self.pid),
                "signals": [line for line in status if line.startswith(("SigPnd", "ShdPnd"))]}
