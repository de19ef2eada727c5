"""Writes the fuzzers' first inputs to FOLDER/TARGET/, and their words to FOLDER/TARGET.dict.

    seeds.py FOLDER

A seed is a script of the steps in rig.c and in its target. Each is a test as well.
"""

import re
import struct
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]

PROGRAMS = ["plain", "pool", "jobs", "lockstep", "boxed"]
PLAIN, POOL, JOBS, LOCKSTEP, BOXED = range(5)
ECHO, FAIL, HANG, CRASH, FAULT, PUSH, POP, STEER = range(8)
ADMIN, OTHER_ADMIN, USER = range(3)
OP_REQ, OP = 2, 16
EMITS = 0x80
PRELOAD, ONE_TASK = 6, 7  # edits, in catalog.c


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


class Schema:
    """Encodes the messages of a .proto file, as in `schema.Request(name="x")`."""

    def __init__(self, name):
        self._text = re.sub(r"//.*", "", (SOURCE / "proto" / name).read_text())

    def __getitem__(self, constant):
        return int(re.search(rf"\b{constant} = (\d+);", self._text)[1])

    def body(self, title):
        return re.search(rf"^{title} {{(.*?)^}}", self._text, re.S | re.M)[1]

    def __getattr__(self, message):
        body = self.body(f"message {message}")
        fields = {name: (kind, int(number))
                  for kind, name, number in re.findall(r"(\w+) (\w+) = (\d+);", body)}
        return lambda **values: b"".join(
            encode(*fields[name], item) for name, value in values.items()
            for item in (value if isinstance(value, list) else [value]))


def encode(kind, number, value):
    if isinstance(value, (str, bytes)):
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value
    if kind == "fixed64":
        return varint(number << 3 | 1) + struct.pack("<Q", value)
    return varint(number << 3) + varint(value << 1 ^ value >> 63 if kind == "sint32" else value)


control, stored = Schema("control.proto"), Schema("stored.proto")


def step(letter, *parts):
    return b"\n@" + letter.encode() + b"".join(
        bytes([part]) if isinstance(part, int) else part for part in parts)


def u16(number):
    return struct.pack("<H", number)


def u32(*numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def load(*programs):
    return b"".join(step("l", program) for program in programs)


def message(command, program=None, **fields):
    name = {} if program is None else {"name": PROGRAMS[program]}
    return control.Request(command=control[command], **{"timeout_ms": -1, **name, **fields})


def ask(command, program=None, by=ADMIN, payload=b"", **fields):
    if payload:
        fields["length"] = len(payload)
    return (step("p", 0, payload) if payload else b"") + step(
        "r", by, message(command, program, **fields))


def task(program, act=ECHO, **fields):
    return ask("TASK", program, op=OP, arg=act, **fields)


def call(program, act=ECHO, length=8):
    """With libmesh-client. Nobody else runs until the next step that waits."""
    return step("c", program, OP_REQ, act, u16(length))


def stream(program, act=ECHO, length=32):
    return step("s", program, act | EMITS, u16(length))


def start_edited(program, edit):
    return ask("STATUS") + step("e", program, edit) + ask("START", program)


def collect(program):
    return step("n", program)


def limit(program, ms):
    return step("i", program, u16(ms))


def as_user(uid):
    return step("g", uid)


MOMENT, SECOND = step("t", 0), step("t", 10)
LOOK = ask("STATUS") + ask("METRICS", detail=1) + ask("PIPES")
OVERDUE = step("t", 6) * 10  # in short steps, since the watchdog takes a long one for a pause


def manifest_seeds():
    for path in sorted(SOURCE.glob("worker-sdk/examples/*/program.toml")):
        yield path.parent.name, path.read_bytes()
    native = b'backends = ["native"]\n'
    yield "regions", native + b"""view_bytes = 0x4000
request = "0x100:0x100,0x200:0x100"
input = "0x300:16"
inbox = "0x400:4:8"
arg = "view_u32:4"
policy = "job"
job_base = 8
job_out = "0x1000:4"
job_payload = "0x2000:8"
"""
    yield "process", native + b"""abi = 6
args = ["-v", 'a b']
env = ["A=b"]
reads = ["*"]
nodes = "fit"
cpu = 0.5
shared_bytes = 64
input = 16
view_bytes = 64
backoff_ms = 1_000
restart = "never"
"""
    yield "values", native + b'''sms = [1979-05-27T07:32:00.5-07:00, 07:32:00, 1979-05-27]
"float" = [+1.5e-3, inf, -nan, 0o17, 0b11, -9223372036854775808]
'device' = {a = {b = [[true], []]}, "c\\u00e9\\U0001F600" = \'\'\'
x\'\'\'} # \xc3\xa9\r
prefer = """a\\
   b\\t"""
'''
    yield "foreign", b'backends = ["wasm", "cuda"]\nname = "other"\nanything = 1\n'
    yield "script", b"#!/bin/sh\n"
    header = b"\x7fELF\2\1\1" + bytes(9) + struct.pack("<HHIQQQIHHHHHH", 2, 62, 1, 64, 64, 120, 0,
                                                       64, 56, 1, 64, 1, 0)
    yield "elf", header + struct.pack("<IIQQQQQQ", 1, 5, 0, 0, 0, 184, 184, 0) + bytes(64)


def forge(reads_before, flags=0, **fields):
    return step("F", reads_before, flags, control.Reply(version=1, **fields))


def control_seeds():
    yield "calls", (load(PLAIN) + ask("OPEN", PLAIN, USER) + task(PLAIN, by=USER)
                    + ask("CALL", PLAIN, payload=b"hello") + ask("INPUT", PLAIN, payload=b"ab")
                    + ask("PEEK", PLAIN, offset=8, length=16) + ask("STOP", PLAIN, USER) + LOOK)
    # A refusal frees its request, which the handler must then leave alone.
    commands = re.findall(r"(\w+) = \d+;", control.body("enum Command"))
    yield "no-such-program", b"".join(ask(command, PLAIN) for command in commands
                                      if command not in ("LOAD", "START", "RESTART"))
    yield "jobs", load(JOBS) + ask("JOB", JOBS, item=1 << 40) + ask("JOB", JOBS, item=FAIL)
    yield "leases", (load(POOL) + ask("LEASE", POOL, length=3) + ask("CALL", POOL, payload=b"x")
                     + ask("SCALE", POOL, arg=3) + ask("UNLOAD", POOL, OTHER_ADMIN))
    yield "guests", (load(POOL) + ask("LEASE", POOL, USER, length=2) + as_user(2)
                     + call(POOL, ECHO, 0x2000) + MOMENT + step("q", POOL) + step("h", USER)
                     + SECOND * 4 + as_user(1) + call(POOL) + call(POOL, CRASH) + MOMENT)
    for program in (PLAIN, POOL, JOBS, LOCKSTEP):
        name, hung = PROGRAMS[program], call(program, HANG) + call(program) + MOMENT
        yield f"{name}-abandoned", (load(program) + hung + step("u", program, 1) + OVERDUE
                                    + ask("REPLAY", cursor=1))
        yield f"{name}-limit", (load(program) + limit(program, 100) + hung + OVERDUE + LOOK
                                + task(program, HANG, limit_ms=1) + OVERDUE)
    yield "managing", b"".join(ask(command, PLAIN) for command in (
        "CATALOG", "LOAD", "START", "RESTART", "RESET_VIEW", "STOP", "UNLOAD"))
    yield "waiting", (load(PLAIN) + step("z", 0) + task(PLAIN) + task(PLAIN, timeout_ms=100)
                      + ask("CANCEL", cursor=1) + ask("EVENTS", cursor=99, follow=1) + SECOND
                      + step("d", 1) + ask("CATALOG") + ask("CRASHES") + step("h", ADMIN))
    for edit in (1, 2, 3):
        yield f"upgrade-{edit}", (load(POOL) + call(POOL) + step("e", POOL, edit)
                                  + ask("UPGRADE", POOL) + call(POOL) + ask("ROLLBACK", POOL))
    yield "checkpoints", (load(PLAIN) + ask("SAVE", PLAIN)
                          + step("p", 1, stored.Checkpoint(view_abi=1)) + ask("RESTORE", PLAIN))
    yield "crashes", (load(PLAIN) + task(PLAIN, CRASH, by=USER) + ask("STATUS", by=USER)
                      + ask("CRASHES") + ask("CRASHES", cursor=1, crash_part=2)
                      + ask("CRASH", PLAIN, cursor=1, arg=2) + ask("EVENTS", by=USER)
                      + ask("REPLAY", cursor=1) + ask("LOGS") + ask("LOGS", log="plain", until=99)
                      + ask("METRICS", by=USER, log="plain"))
    report = control.GroupReport(life=1, state=1, why="a reason", join=3)
    yield "group", (load(LOCKSTEP) + ask("GROUP", LOCKSTEP, group_report=report)
                    + ask("REGROUP", by=OTHER_ADMIN) + step("h", ADMIN))
    status = control.Request(version=1, id=1) + message("STATUS")
    yield "frames", (step("B", USER, u32(len(status), 2), status[:3]) + step("B", USER, status[3:])
                     + step("B", USER, b"ab", u32(5000, 0)) + step("B", ADMIN, u32(0, 0)))
    route = control.Route(request_limit=64, direct_tasks=1, direct_requests=1, task_file_version=2)
    lease = control.Lease(pages=[0, 5], request_bytes=0x2000, response_bytes=0x2000, admin=1)
    yield "forged-route", load(POOL) + forge(0, id=1, route=route) + call(POOL)
    yield "forged-lease", load(POOL) + forge(1, 6, id=2, route=route, lease=lease) + call(POOL)
    yield "forged-files", load(POOL) + forge(1, 4, id=2, route=route, lease=lease) + call(POOL)
    yield "forged-verdict", (load(PLAIN) + call(PLAIN) + forge(0, id=2, status=11, route=route)
                             + collect(PLAIN) + forge(0, id=0, status=8, message="no room"))
    yield "forged-bytes", load(PLAIN) + call(PLAIN) + step("F", 0, 1, u32(4, 2), b"\x08\1\x10\2ab")
    yield "headers", step("H", b"Mesh-Op\x0016\0Mesh-Arg\x003\0Mesh-Timeout-Ms\x00100\0") + step(
        "H", b"Mesh-Status\0crashed\0Mesh-Result\x001\0Mesh-Message\0it died\0Mesh-Signal\x0011\0"
        b"Mesh-Crash-Id\x007\0Mesh-Started\0true\0")


def say(worker, line, doublings=0):
    return step("S", worker, doublings, line) + MOMENT


def kill(worker):
    return step("k", worker, 11)


def status_seeds():
    silent = ask("STATUS") + step("y", 1)  # once the supervisor runs
    for program in (PLAIN, POOL, JOBS):
        name = PROGRAMS[program]
        yield f"{name}-ready", (silent + load(program) + say(0, b"ready 1 ext=1 more\r\n")
                                + say(0, b"halted 1\n") + LOOK)
        yield f"{name}-halted", (load(program) + step("z", 0) + task(program) + ask("STOP", program)
                                 + say(0, b"halted 1\nready 1\n"))
    # Half a line spoils the `halted` that follows it, which an upgrade or a save is waiting for.
    yield "lost-halted", load(JOBS) + say(0, b"junk") + step("e", JOBS, 1) + ask("UPGRADE", JOBS)
    yield "closed-pipe", load(PLAIN) + step("X", 0, 1) + ask("SAVE", PLAIN)
    yield "plain-for-a-pool", silent + load(POOL) + say(0, b"ready 1\n")
    yield "other-version", silent + load(PLAIN) + say(0, b"ready 2\n")
    yield "cannot-spawn", (silent + load(PLAIN)
                           + say(0, b"meshvisor-cannot-spawn 5 002\n") + ask("EVENTS"))
    yield "long-line", load(PLAIN) + say(0, "é halted 1 ".encode() * 4, 7) + step("X", 0, 1)
    yield "output", (load(PLAIN) + step("O", 0, 7, b"\x1b[2J\xff\0 a line\n" * 8) + SECOND
                     + step("O", 0, 0, b"half") + step("k", 0, 11) + MOMENT + ask("STATUS")
                     + ask("LOGS", log="plain", until=9999))
    yield "upgrade", (load(JOBS) + silent + step("e", JOBS, 1) + ask("UPGRADE", JOBS)
                      + say(1, b"ready 1\n") + say(0, b"halted 1\n"))
    yield from last_words_seeds()
    yield from template_seeds(silent)


def last_words_seeds():
    """Worker 1 has the call."""
    stack = (b"stack begin 7f0\nstack module 0a1b /lib/a.so\nstack module - b\n"
             b"stack frame 1 4f0\nstack frame 0 ffff\nstack end\n")
    script = b'stack script\n  File "a.py", line 1\n\x1b[2J\n'
    look = MOMENT + collect(BOXED) + ask("CRASHES") + ask("CRASHES", cursor=1, crash_part=1) + LOOK
    held = load(BOXED) + call(BOXED, HANG) + MOMENT
    for name, words in ("stack", stack), ("script", script + stack), ("overrun", b"overrun 2001\n"):
        yield name, held + say(1, words) + kill(1) + look
    yield "deep-stack", (held + say(1, b"stack begin\n") + say(1, b"stack module ab /a\n", 4)
                         + say(1, b"stack frame 10 1\n", 7) + kill(1) + look)
    yield "hung-stack", held + step("t", 6) * 8 + say(1, stack) + OVERDUE + look
    yield "marks", held + step("O", 1, 1, b"old\0\x1e\n\0\x1e\nnew\n") + kill(1) + look


def template_seeds(silent):
    """Worker 0 is the template, and mocks' pids count from 5000000."""
    accept = say(0, b"ready 1 ext=1 template=1\n")
    for edit in (PRELOAD, ONE_TASK):
        mute = silent + start_edited(BOXED, edit)
        yield f"unforkable-{edit}", mute + say(0, b"unforkable it has threads\n") + kill(0) + LOOK
        yield f"no-template-{edit}", mute + say(0, b"ready 1 ext=1\n") + LOOK
        yield f"stuck-template-{edit}", mute + accept + SECOND * 3 + LOOK
        yield f"dead-template-{edit}", (start_edited(BOXED, edit) + kill(0) + call(BOXED, CRASH)
                                        + OVERDUE + call(BOXED) + MOMENT + LOOK)
    unborn = silent + start_edited(BOXED, PRELOAD) + step("z", 0) + MOMENT
    for name, line in (("forked", b"forked 5000001\nready 1 ext=1\n"), ("stranger", b"forked 77\n"),
                       ("twin", b"forked 5000000\n"), ("not-forked", b"not-forked no memory\n")):
        yield name, unborn + say(1, line) + LOOK + SECOND * 3
    yield "false-halt", (start_edited(BOXED, ONE_TASK) + call(BOXED, HANG) + MOMENT
                         + say(1, b"halted 1\n") + say(2, b"halted 2\n") + collect(BOXED))
    yield "preloaded-pool", start_edited(POOL, PRELOAD) + call(POOL, CRASH) + MOMENT + LOOK


def records_seeds():
    (state, image, plain_view, lockstep_view, report, data, page_report, page_data,
     log, rotated, packed) = range(11)
    start = step("G")

    def add(file, fields):
        return step("W", file, 1, fields)

    program = stored.StoredProgram(
        image="plain.image-000000", previous="lockstep.image-000000", offered="plain.image-000000",
        folder="catalog/plain", wanted=1, nodes=2, view_id=1)
    yield "state", step("W", state, 0, stored.StoredState(
        programs=program, dismissed="lockstep.image-000000")) + start + ask("ROLLBACK", PLAIN)
    yield "lost-image", add(state, stored.StoredState(programs=stored.StoredProgram(
        image="gone", folder="catalog/pool", nodes=3))) + start
    yield "image", add(image, stored.StoredImage(name="plain", code_bytes=9, identity=1)) + start
    yield "checkpoint", add(plain_view, stored.Checkpoint(view_abi=1, time_ms=1 << 60)) + start
    group = stored.StoredGroup(rank=0, life=1, epoch=3, ranks=bytes(144))
    yield "group", add(lockstep_view, stored.Checkpoint(group=group)) + start + ask("STATUS")
    facts = stored.CrashReport(name="plain", nodes=2, in_a_row=1, input=stored.CrashInput(
        kind=1, op=2, arg=ECHO, item=1, on_page=0, result_only=0))
    yield "reports", (add(report, facts) + start + ask("CRASHES")
                      + ask("CRASHES", cursor=1, crash_part=1))
    yield "replay", add(report, facts) + add(data, stored.CrashData(request=b"a")) + step("R", 0)
    yield "replay-page", (add(page_report, stored.CrashReport(nodes=1))
                          + add(page_data, stored.CrashData(request=b"abc")) + step("R", 1))
    yield "damaged", step("D", state, u16(20), b"\1") + step("D", plain_view, u16(30)) + start

    def lines(*numbers):
        return b"".join(b"2026-01-31T23:59:59.999Z #%d plain[41]: text\n" % n for n in numbers)

    logs = add(packed, lines(1, 3, 4)) + add(rotated, lines(5, 8)) + add(log, lines(9) + b"20")
    yield "logs", logs + step("L", 0, u32(20)) + step("D", packed, u16(40), b"x") + step(
        "L", 2, u32(20))
    yield "logs-served", logs + start + ask("LOGS") + b"".join(
        ask("LOGS", log="plain", cursor=cursor, until=20) for cursor in (0, 4, 8))
    results = (b'{"index": 1, "input": 1, "status": "ok", "result": 0}\n'
               b'{"index": 2100, "input": 2100, "status": "failed", "error": "no"}\n{"ind')
    yield "results", step("M", 0, results) + step("M", 1, results)
    yield "result-line", step("J", 0, "é\"\\\U0001F600\t".encode()) + step("J", 2, b"\xff\0\1")


def mailbox_seeds():
    header, entry, block, nodes, trace, exchange, extension, pipe, view = range(9)

    def write(program, part, offset, *words):
        return step("M", program, part, 0, u16(offset), u32(*words))

    def add(program, part, offset, amount=1):
        return step("M", program, part, 1, u16(offset), amount)

    yield "own-header", (load(BOXED, JOBS) + add(BOXED, header, 0) + add(BOXED, entry, 0x20)
                         + add(BOXED, block, 0x10, 2) + task(BOXED, CRASH) + SECOND + LOOK)
    yield "moved", (load(POOL) + task(POOL) + step("e", POOL, 5) + ask("UPGRADE", POOL)
                    + add(POOL, block, 0x80) + add(POOL, view, 0) + ask("ROLLBACK", POOL) + LOOK)
    for program in (PLAIN, POOL, BOXED):
        name, held = PROGRAMS[program], load(program) + task(program, HANG)
        yield f"{name}-head", held + add(program, block, 0x80, 5) + SECOND
        yield f"{name}-entry", held + add(program, block, 0x214) + SECOND
        yield f"{name}-mark", held + write(program, block, 0x704, 2) + SECOND
    yield "window", (load(PLAIN) + ask("CALL", PLAIN, payload=b"abc", arg=HANG)
                     + write(PLAIN, block, 0x28, 1, 0, 3, 0x100) + write(PLAIN, block, 0x704, 2))
    yield "fault", load(PLAIN) + write(PLAIN, block, 0x14, 0x101) + SECOND + ask("CRASHES")
    yield "host-words", (load(JOBS) + add(JOBS, header, 0) + add(JOBS, entry, 0x20)
                         + add(JOBS, extension, 0) + add(JOBS, block, 0x40) + task(JOBS, CRASH))
    yield "run-request", load(PLAIN, JOBS) + task(JOBS, STEER) + add(PLAIN, block, 0x10, 3) + SECOND
    yield "totals", (load(PLAIN) + task(PLAIN) + write(PLAIN, nodes, 8, 9, 1, 5, 5)
                     + write(PLAIN, trace, 16, 0x100, 1, 2, 3) + add(PLAIN, block, 0x104, 9)
                     + add(PLAIN, block, 0x180) + write(PLAIN, view, 0, 1, 0x7FC00000) + LOOK)
    yield "input", (load(PLAIN) + ask("INPUT", PLAIN, payload=b"abc") + add(PLAIN, view, 0x304, 9)
                    + task(PLAIN, POP) + ask("INPUT", PLAIN, payload=b"d"))
    piped = load(PLAIN, JOBS) + task(JOBS, PUSH)
    yield "hole", (piped + add(PLAIN, view, 0x400) + add(JOBS, pipe, 0x1C) + task(JOBS, CRASH)
                   + task(PLAIN, POP) * 2 + SECOND + LOOK)
    for name, offset in (("tail", 0x440), ("lap", 0x480), ("sum", 0x488)):
        yield name, piped + add(PLAIN, view, offset, 7) + task(PLAIN, POP) + SECOND * 4 + LOOK
    yield "flight", (piped + add(JOBS, pipe, 0x1C) + add(JOBS, pipe, 0x30) + ask("SAVE", PLAIN)
                     + SECOND * 7)
    yield "swap", (piped + add(PLAIN, view, 0x300, 5) + step("e", PLAIN, 2) + ask("UPGRADE", PLAIN)
                   + add(PLAIN, view, 0x400) + ask("SAVE", PLAIN) + step("p", 1)
                   + ask("RESTORE", PLAIN) + ask("ROLLBACK", PLAIN))
    yield "pipe-block", piped + add(PLAIN, pipe, 4, 4) + task(JOBS, PUSH) + step("k", 0, 9)
    yield "exchange", load(LOCKSTEP) + add(LOCKSTEP, exchange, 0) + task(LOCKSTEP, STEER + 8) + LOOK


def task_file_seeds():
    (header, flags, serial, ticket, process, new_process, node, text,
     bell, hints, gate, page, tally, yielding, unserved) = range(15)

    def write(program, part, index, offset, *words):
        return step("T", program, part, index, 0, u16(offset), u32(*words))

    for program, length in ((POOL, 8), (POOL, 0x2000), (LOCKSTEP, 64), (BOXED, 8), (BOXED, 0x2000)):
        name, queued = f"{PROGRAMS[program]}-{length}", load(program) + call(program, ECHO, length)
        yield f"{name}-request", queued + write(program, page, 0, 24, 2, 0, 0x2001, 3) + MOMENT
        yield f"{name}-response", (queued + MOMENT + write(program, page, 0, 44, 0x2000)
                                   + collect(program))
    held = load(POOL) + call(POOL, HANG) + MOMENT
    yield "owner", held + write(POOL, page, 0, 0, 0x0952) + OVERDUE + collect(POOL)
    yield "culprit", held + write(POOL, page, 0, 32, 0x3000, 3) + step("k", 1, 11) + ask("CRASHES")
    yield "blame", held + write(POOL, process, 1, 8, 0x201, 0, 2) + SECOND + collect(POOL)
    yield "given-up", held + step("u", POOL, 1) + step("q", POOL) + write(POOL, page, 0, 128, 4)
    yield "error", (load(POOL) + call(POOL, CRASH) + MOMENT + write(POOL, page, 0, 392, 3, 1, 11)
                    + collect(POOL))
    yield "trim", (load(POOL) + call(POOL, ECHO, 0x2000) + MOMENT + collect(POOL)
                   + write(POOL, page, 0, 44, 1 << 31) + SECOND * 3 + call(POOL))
    yield "gate", (load(POOL) + call(POOL) + write(POOL, gate, 0, 0, 6) + collect(POOL)
                   + write(POOL, header, 0, 8, 1, 1, 1, 1, 40, 0, 6, 1) + SECOND)
    for name, word in (("unsealed", 0xFFFFFFFF), ("nothing", 0x5EA10000), ("far", 0x5EA10400)):
        yield f"holding-{name}", held + write(POOL, node, 1, 0, word) + OVERDUE + collect(POOL)
    yield "node-words", held + write(POOL, node, 1, 8, 65, 1, 1, 0, 9, 1 << 31) + OVERDUE + LOOK
    yield "unwatched", held + write(POOL, flags, 0, 132, 0) + OVERDUE + collect(POOL)
    yield "expired", held + write(POOL, page, 0, 0, 0x0158) + OVERDUE + collect(POOL)
    yield "limit", load(POOL) + call(POOL, HANG) + write(POOL, page, 0, 60, 1) + OVERDUE
    guest = load(POOL) + as_user(1) + call(POOL, ECHO, 0x2000)
    for number in (0, 64, 128, 129):
        yield f"serial-{number}", guest + write(POOL, serial, 0, 0, number) + SECOND + collect(POOL)
    for number in (0, 1 << 31):
        yield f"warm-{number}", (guest + MOMENT + collect(POOL) + collect(POOL)
                                 + write(POOL, page, 0, 384, number) + call(POOL) + MOMENT)
    boxed = load(BOXED) + call(BOXED, HANG) + MOMENT
    for status in range(1, 12):
        yield f"boxed-status-{status}", (
            boxed + write(BOXED, page, 0, 392, status, 0, 11, 0, 99, 0, 0x1B41)
            + write(BOXED, page, 0, 0, ord("E"), 1) + collect(BOXED) + OVERDUE)
    for stage in "QRHXLA":
        yield f"boxed-stage-{stage}", (boxed + write(BOXED, page, 0, 0, ord(stage), 1)
                                       + collect(BOXED) + OVERDUE + call(BOXED) + SECOND)
    yield "boxed-gate", boxed + write(BOXED, gate, 0, 0, 4) + call(BOXED) + collect(BOXED)
    yield "boxed-hidden", (load(BOXED) + call(BOXED, CRASH) + MOMENT + SECOND
                           + write(BOXED, page, 0, 0, ord("Q"), 1) + collect(BOXED))
    yield "boxed-holding", (load(BOXED) + write(BOXED, node, 0, 0, 0x5EA10001) + SECOND * 8
                            + call(BOXED))
    yield "boxed-owner", (load(BOXED) + task(BOXED, HANG) + write(BOXED, ticket, 1, 0, 200)
                          + SECOND * 2)
    yield "boxed-guest", (load(BOXED) + as_user(1) + call(BOXED, ECHO, 0x2000) + MOMENT
                          + write(BOXED, page, 0, 128, 4) + collect(BOXED) * 2 + SECOND * 3
                          + call(BOXED) + step("e", BOXED, 3) + ask("UPGRADE", BOXED))
    yield "doorbell", (load(POOL) + write(POOL, bell, 0, 0, 1, 6) + call(POOL)
                       + write(POOL, hints, 0, 0, 0xFE) + write(POOL, flags, 0, 0, 0) + SECOND)
    yield "lost-halt", load(JOBS) + step("z", 0) + ask("SAVE", JOBS) + write(JOBS, process, 0, 0, 0)
    yield "claim", load(JOBS) + task(JOBS, HANG) + write(JOBS, ticket, 1, 0, 300) + SECOND
    yield "message", (load(JOBS) + step("z", 0) + task(JOBS) + write(JOBS, text, 1, 0, 0x1B41)
                      + write(JOBS, ticket, 1, 16, 1) + write(JOBS, node, 0, 24, 7, 7) + LOOK)
    yield "cancelled", (load(JOBS) + step("z", 0) + task(JOBS) + write(JOBS, ticket, 1, 20, 1)
                        + step("z", 0) + MOMENT)
    yield "upgrade", (load(POOL) + call(POOL) + step("e", POOL, 1) + ask("UPGRADE", POOL)
                      + write(POOL, new_process, 0, 0, 1, 0, 0, 1) + SECOND)
    yield "tally", (load(BOXED) + call(BOXED, FAIL) + MOMENT + write(BOXED, tally, 1, 0, 1 << 31, 9)
                    + write(BOXED, tally, 1, 384, 1, 1, 0x1B41) + write(BOXED, unserved, 0, 8, 7)
                    + write(BOXED, yielding, 0, 0, 0xFF) + call(BOXED) + SECOND + LOOK)
    for name, edit in ("forked", PRELOAD), ("lone", ONE_TASK):
        yield f"boxed-{name}", (
            start_edited(BOXED, edit) + stream(BOXED) + call(BOXED, HANG) + MOMENT
            + write(BOXED, process, 1, 12, 1) + write(BOXED, process, 1, 48, 9, 9, 1, 1)
            + say(1, b"halted 1\n") + collect(BOXED) + OVERDUE + LOOK)
    for way in range(3):
        yield f"shelf-{way}", (load(BOXED) + step("E", BOXED, way, 2) + as_user(1) + call(BOXED)
                               + OVERDUE * 2 + collect(BOXED))
        yield f"shelf-{way}-unboxed", load(POOL) + as_user(1) + step("E", POOL, way, 2)
        yield f"shelf-{way}-late", (load(BOXED) + as_user(1) + call(BOXED)
                                    + step("E", BOXED, way, 2) + OVERDUE * 2 + collect(BOXED))
    yield "boxed-area", (load(BOXED) + call(BOXED, EMITS, 0x2000) + MOMENT
                         + step("P", BOXED, 0, 0, 0, u16(0x2000), b"other") + collect(BOXED))
    yield from (seed for seed in mailbox_seeds() if seed[0].startswith(("own-", "boxed-")))

    for name, act in ("ended", ECHO), ("hung", HANG), ("crashed", CRASH):
        begun, rest = load(BOXED) + stream(BOXED, act), collect(BOXED) + OVERDUE + collect(BOXED)
        yield f"stream-{name}", begun + MOMENT + rest
        for length in (3, 1 << 20, 1 << 31):
            yield f"stream-{name}-piece-{length}", (
                begun + MOMENT + step("P", BOXED, 0, 1, 0, u16(16), u32(length)) + rest)
        for count in (20, 1 << 18, 1 << 31):
            yield f"stream-{name}-produced-{count}", (
                begun + MOMENT + write(BOXED, page, 0, 64, count) + rest)
    yield "stream-full", (load(BOXED) + stream(BOXED) + write(BOXED, page, 0, 192, 1, 1) + OVERDUE
                          + collect(BOXED))


def group_seeds():
    group = Schema("group.proto")
    meet = step("G", 1) + step("W") * 4

    def forge(to, sender, **fields):
        return step("N", to, sender, group.MemberNews(**fields)) + step("W")

    yield "rounds", meet + step("R", 0) + step("R", 1) + step("R", 2) + step("W") + step("R", 0)
    yield "eight", step("G", 6) + step("W") * 4 + step("A", 7) + step("W") * 3
    yield "restarted", meet + step("Z", 1) + step("W") + step("t", 12) + step("A", 0) + step("W")
    yield "ahead", meet + forge(0, 1, round=1) + forge(0, 2, round=9) + forge(1, 0, round=1 << 63)
    yield "strangers", meet + forge(0, 0) + forge(0, 1, rank=7, size=8) + forge(0, 1, rank=8)
    yield "unlike", meet + forge(0, 1, image=9) + forge(1, 2, epoch=3, life=1, stopped=1)
    yield "lists", meet + forge(0, 1, doomed=list(range(12)), seen=[1] * 12, slots=bytes(65))


def wire(letter, *first, reply=b"r", number=0, body=b"", status=b"", **headers):
    """Timeout_Ms=5 is the header Mesh-Timeout-Ms."""
    lines = "".join(f"Mesh-{key.replace('_', '-')}: {value}\r\n" for key, value in headers.items())
    block = b"NATS/1.0" + status + b"\r\n" + lines.encode() + b"\r\n" if lines or status else b""
    return step(letter, *first, u16(number), len(body), reply + b" " + block + body)


def bridge_seeds():
    yield from group_seeds()
    run, wait, drop, silence, down = range(5)

    def item(program, claim=run, **headers):
        return wire("I", program, claim, body=b"input", **{"Reply_To": "batch.1", **headers})

    yield "items", load(POOL) + item(POOL) + item(POOL, Arg=FAIL) + item(POOL, Arg=CRASH)
    yield "claims", b"".join(item(POOL, claim) for claim in (wait, drop, silence, silence, run))
    yield "late-items", (load(PLAIN) + item(PLAIN, Arg=HANG, Timeout_Ms=100)
                         + item(PLAIN, Timeout_Ms=0) + item(PLAIN, down, Arg=HANG))
    yield "job-items", load(JOBS) + item(JOBS, Job_Item=1 << 40) + item(JOBS, Job_Item="x")
    yield "bad-items", item(POOL, Reply_To="a b") + item(POOL, Op=16) + item(POOL, Arg=-1)

    def streamed(answers=0, reply=b"r", arg=EMITS, **headers):
        return wire("C", POOL, answers, reply=reply, body=b"12345678", Stream=1, Arg=arg, **headers)

    yield "streams", load(POOL) + streamed() + streamed(arg=EMITS | CRASH) + streamed(Timeout_Ms=0)
    yield "checkpoints", load(POOL) + b"".join(
        streamed(answers, arg=EMITS | HANG, Timeout_Ms=5000) for answers in range(3))
    yield "pieces", (wire("P", reply=b"", Piece=1, body=b"a") + wire("P", Pieces=1)
                     + wire("P", reply=b"", Piece=3) + wire("P", status=b" 503")
                     + wire("P", status=b" 408 Request Timeout")
                     + wire("P", reply=b"", Pieces=1, Status="crashed", Signal=11, Cause="signal"))

    def note(**parts):
        return wire("L", number=256, **parts)

    claim = note(body=b"claim")
    yield "ledger", (step("K") + claim * 2 + note(body=b"progress")
                     + note(Status="not_running", Started="true") + claim
                     + note(Status="ok", Result=1, Payload_Bytes=2, body=b"abc") * 2 + step("V"))
    yield "losses", step("K") * 2 + (claim + step("t", 12)) * 4 + step("V")


def words_of(target):
    if target == "manifest":
        text = "".join(path.read_text() for path in sorted(SOURCE.glob("supervisor/manifest/*.c")))
        return sorted({word.encode() for word in re.findall(r'"([a-z_0-9:]{2,})"', text)})
    letters = {letter for _, seed in TARGETS[target]() for letter in re.findall(b"\n@.", seed)}
    return sorted(letters) + [name.encode() for name in PROGRAMS] + [u32(2**32 - 1), u32(2**31)]


TARGETS = {"manifest": manifest_seeds, "control": control_seeds, "status": status_seeds,
           "records": records_seeds, "mailbox": mailbox_seeds, "task_file": task_file_seeds,
           "bridge": bridge_seeds}


def main(folder):
    for target, seeds in TARGETS.items():
        (folder / target).mkdir(parents=True, exist_ok=True)
        for name, seed in seeds():
            (folder / target / name).write_bytes(seed)
        (folder / f"{target}.dict").write_text("".join(
            '"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in words_of(target)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
