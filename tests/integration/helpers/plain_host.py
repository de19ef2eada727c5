"""A host that offers the mesh contract and nothing more.

It spells out its own offsets, so a mistake in our headers cannot hide on both sides of a test.
"""

import fcntl
import mmap
import os
import subprocess
import sys
import threading
from pathlib import Path

from polling import wait_until

MAILBOX_BYTES, MAGIC, VERSION = 0x800000, 0x4853454D, 2
H_MAGIC, H_VERSION, H_PEER, H_BLINK, H_SMS, H_SYSTEMS = 0x00, 0x04, 0x18, 0x20, 0x2C, 0x30
H_GROUP_RANK, H_GROUP_N = 0x4C, 0x50

PT_STATE, PT_GEN, PT_NAME = 0x00, 0x04, 0x08
ENTRY_WORDS = {
    "state": PT_STATE, "view_off": 0x18, "view_bytes": 0x1C, "nodes": 0x24, "peer": 0x38,
    "reads": 0x3C, "input_off": 0x40, "input_len": 0x44, "req_off": 0x48, "req_max": 0x4C,
    "resp_off": 0x50, "resp_max": 0x54,
}
EXTENSION_WORDS = {"param": 0x78, "shared_bytes": 0x3E0, "scratch_bytes": 0x3E8}
ST_EMPTY, ST_LOADED, ST_RUNNING, ST_STOPPING, ST_FAILED = range(5)

P_SHUTDOWN, P_ONLINE, P_HALTED, P_RUN_REQ, P_FAULT = 0x00, 0x04, 0x08, 0x10, 0x14
P_RING_TAIL, P_REQ_SEQ, P_RESP_SEQ, P_REQ_LEN, P_RESP_LEN = 0x18, 0x20, 0x28, 0x30, 0x34
P_LAUNCHES, P_RING_HEAD, P_DONE, P_TRACE_N, P_COUNTERS = 0x38, 0x80, 0x100, 0x104, 0x180
P_RING, P_RESULTS, P_MARKS, RING = 0x200, 0x600, 0x700, 64
E_OP, E_ARG, E_SLOT, E_SEQ = 0, 4, 8, 12
N_SM, N_HEARTBEAT, N_TASKS, N_LAST_OP, N_BUSY_NS = 0, 4, 8, 12, 16
IQ_HEAD, IQ_TAIL, IQ_DATA = 0, 4, 16
EX_BASE, VIEW_HEAP = 0x2A000, 0x100000

SHUTDOWN_HALT, SHUTDOWN_EXIT = 1, 2
FAULT_VIEW_BOUNDS, FAULT_PEER_VIEW, FAULT_RESP_BOUNDS, FAULT_SHARED_BOUNDS = 1, 2, 3, 8
OP_REQ = 2
U32 = PEER_NONE = READS_ALL = R_BAD_OP = 0xFFFFFFFF

# Runs between fork and the worker, to put each descriptor at its number. It is an interpreter of
# its own because subprocess closes what a preexec_fn opens.
PLACE_DESCRIPTORS = """
import os, signal, sys
for number, fd in enumerate(map(int, sys.argv[2:]), 3):
    os.dup2(fd, number)
    os.close(fd)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:2])
"""


def worker_path(name):
    return Path(os.environ["BUILD_DIR"]).resolve() / "tests" / "workers" / name


def fence():
    """Python has no barrier, but giving up a lock and taking it again is one on x86 and arm64."""
    lock = threading.Lock()
    with lock:
        lock.release()
        lock.acquire()


class Region:
    """Part of the mailbox. region[off] is a u32, which is loaded and stored whole."""

    def __init__(self, memory, base):
        self.memory = memory
        self.base = base

    def __getitem__(self, off):
        return self._cell(off, 4, "I")[0]

    def __setitem__(self, off, value):
        self._cell(off, 4, "I")[0] = value & U32

    def get64(self, off):
        return self._cell(off, 8, "Q")[0]

    def set64(self, off, value):
        self._cell(off, 8, "Q")[0] = value

    def read(self, off, length):
        return bytes(self._cell(off, length, "B"))

    def write(self, off, data):
        self.memory[self.base + off:self.base + off + len(data)] = data

    def at(self, off):
        return Region(self.memory, self.base + off)

    def _cell(self, off, length, kind):
        return memoryview(self.memory)[self.base + off:self.base + off + length].cast(kind)


class Slot:
    """A loaded program's words, and the host's end of its protocols."""

    def __init__(self, box, number):
        self.box = box
        self.number = number
        self.entry = box.at(0x1000 + 0x80 * number)
        self.control = box.at(0x2000 + 0x800 * number)
        self.extension = box.at(0x30000 + 0x400 * number)
        self.tail = 0

    def describe(self, name=None, **words):
        self.entry[PT_GEN] += 1
        fence()
        if name is not None:
            self.entry.write(PT_NAME, name.encode().ljust(16, b"\0"))
        for key, value in words.items():
            if key in ENTRY_WORDS:
                self.entry[ENTRY_WORDS[key]] = value
            else:
                self.extension[EXTENSION_WORDS[key]] = value
        fence()
        self.entry[PT_GEN] += 1

    def word(self, key):
        return self.entry[ENTRY_WORDS[key]]

    @property
    def view(self):
        return self.box.at(self.word("view_off"))

    @property
    def fault(self):
        """(code, detail), or None."""
        word = self.control[P_FAULT]
        return (word & 0xFF, word >> 8) if word else None

    def record(self, node):
        return self.box.at(0x12000 + 0x400 * self.number + 32 * node)

    def trace(self, index):
        return self.box.at(0x1A000 + 16 * (128 * self.number + index % 128))

    def number_tickets_from(self, first):
        """Leaves the ring as if every earlier ticket had been served."""
        for ticket in range(first - RING, first):
            self.control[P_RING + 16 * (ticket % RING) + E_SEQ] = ticket + 1
            self.control[P_MARKS + 4 * (ticket % RING)] = ticket + 1
        self.control[P_RING_HEAD] = self.tail = first
        self.control.set64(P_RING_TAIL, first)

    def publish(self, op, arg=0):
        ticket = self.tail & U32
        entry = self.control.at(P_RING + 16 * (ticket % RING))
        entry[E_OP], entry[E_ARG], entry[E_SLOT] = op, arg, ticket % RING
        fence()
        entry[E_SEQ] = ticket + 1
        self.tail += 1
        self.control.set64(P_RING_TAIL, self.tail)
        return ticket

    def is_marked(self, ticket):
        return self.control[P_MARKS + 4 * (ticket % RING)] == (ticket + 1) & U32

    def collect(self, ticket):
        wait_until(lambda: self.is_marked(ticket), f"ticket {ticket}'s mark")
        fence()
        return self.control[P_RESULTS + 4 * (ticket % RING)]

    def call(self, op, arg=0):
        return self.collect(self.publish(op, arg))

    def send_request(self, body, arg=0):
        self.view.write(self.word("req_off"), body)
        self.control[P_REQ_LEN] = len(body)
        self.control.set64(P_REQ_SEQ, self.control.get64(P_REQ_SEQ) + 1)
        return self.publish(OP_REQ, arg)

    def response(self, ticket):
        """The body, or None if the ticket completed unanswered."""
        self.collect(ticket)
        if self.control.get64(P_RESP_SEQ) != self.control.get64(P_REQ_SEQ):
            return None
        return self.view.read(self.word("resp_off"), self.control[P_RESP_LEN])

    def request(self, body, arg=0):
        return self.response(self.send_request(body, arg))

    def write_input(self, data):
        queue, size = self.view.at(self.word("input_off")), self.word("input_len")
        head = queue[IQ_HEAD]
        assert ((head - queue[IQ_TAIL]) & U32) + len(data) <= size
        for i, byte in enumerate(data):
            queue.write(IQ_DATA + (head + i) % size, bytes([byte]))
        fence()
        queue[IQ_HEAD] = head + len(data)


class Worker:
    """A worker process. `descriptors` become its 3, 4, ... after the status pipe."""

    def __init__(self, name, folder, log, env, descriptors):
        self.log_path = log
        self.gen = 0
        self._status, theirs = os.pipe()
        self._unread = b""
        os.set_blocking(self._status, False)
        # Out of the way of the numbers that they are to take.
        high = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 16) for fd in (theirs, *descriptors)]
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-ISc", PLACE_DESCRIPTORS, worker_path(name), *map(str, high)],
                stdin=subprocess.PIPE, stdout=output, stderr=output, pass_fds=high, cwd=folder,
                env=env, bufsize=0)
        for fd in (theirs, *high):
            os.close(fd)

    @property
    def log(self):
        return self.log_path.read_bytes()

    def send(self, line):
        self.process.stdin.write(line.encode() + b"\n")

    def next_status(self):
        """The next status line, or None once the worker has closed the pipe."""
        wait_until(self._read_status, "a status line")
        line, newline, self._unread = self._unread.partition(b"\n")
        return line.decode() if newline else None

    def _read_status(self):
        try:
            while b"\n" not in self._unread and (data := os.read(self._status, 4096)):
                self._unread += data
        except BlockingIOError:
            return False
        return True

    def close_status(self):
        if self._status is not None:
            os.close(self._status)
            self._status = None

    def order_run(self, slot):
        for word in (P_ONLINE, P_HALTED, P_FAULT, P_SHUTDOWN):
            slot.control[word] = 0
        slot.control[P_LAUNCHES] += 1
        self.gen += 1
        self.send(f"run {self.gen} {slot.number}")

    def run(self, slot):
        self.order_run(slot)
        wait_until(lambda: slot.control[P_ONLINE] == slot.word("nodes"), "every node to start")

    def halt(self, slot, how=SHUTDOWN_HALT):
        fence()
        slot.control[P_SHUTDOWN] = how
        assert self.next_status() == f"halted {self.gen}"

    def wait(self):
        """Its exit status, or minus the signal that ended it."""
        wait_until(lambda: self.process.poll() is not None, "the worker to end")
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()
        self.close_status()


class PlainHost:
    """A mailbox, and the workers that were started on it. They work in `folder`."""

    def __init__(self, folder):
        self.folder = folder
        self.workers = []
        self.fd = os.memfd_create("mailbox")
        os.ftruncate(self.fd, MAILBOX_BYTES)
        self.box = Region(mmap.mmap(self.fd, MAILBOX_BYTES), 0)
        self.box[H_MAGIC], self.box[H_VERSION], self.box[H_PEER] = MAGIC, VERSION, PEER_NONE
        self.box[H_SYSTEMS], self.box[H_SMS] = 1, os.cpu_count()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.close()
        os.close(self.fd)

    def load(self, number=3, name="test", **words):
        """Views are far enough apart to share no page, whatever its size."""
        defaults = {"state": ST_RUNNING, "nodes": 1, "view_bytes": 4096,
                    "view_off": VIEW_HEAP + 0x20000 * number}
        slot = Slot(self.box, number)
        slot.describe(name, **(defaults | words))
        return slot

    def spawn(self, name, env=None, descriptors=None):
        """A value of None in `env` removes the variable."""
        env = {**os.environ, "MESH_NATIVE_ABI": "1", "MESH_PROGRAM": "test", "MESH_SYSTEM": "0",
               **(env or {})}
        worker = Worker(name, self.folder, self.folder / f"worker-{len(self.workers)}.log",
                        {key: value for key, value in env.items() if value is not None},
                        [self.fd] if descriptors is None else descriptors)
        self.workers.append(worker)
        return worker

    def ready(self, name, **options):
        worker = self.spawn(name, **options)
        assert worker.next_status() == "ready 1", worker.log
        return worker

    def start(self, name, env=None, **words):
        """Loads a program and runs it. Returns the worker and its slot."""
        slot = self.load(**words)
        worker = self.ready(name, env=env)
        worker.run(slot)
        return worker, slot

    def open_gate(self, number):
        (self.folder / f"gate-{number}").touch()
