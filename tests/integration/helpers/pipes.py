"""Producers and consumers among the test workers."""

import ops

OK, NONE, NOT_CONNECTED, SIZE, GONE = 1, 0, -1, -2, -3
H_PIPE_EPOCH, PIPE_TABLE = 0x58, 0x4A000
PP_FEEDS_MASK, PP_FED_MASK, PP_IN_HOLD, PP_FLIGHT, PP_FLIGHT1 = 0x10, 0x14, 0x18, 0x1C, 0x30
PI_HEAD, PI_TAIL, PI_LAPS = 0x00, 0x40, 0x80

# Two rings of four cells.
INBOX_OFF, ROOM, RING_BYTES = 0x400, 4, 448
INBOX = {"inbox": f"{INBOX_OFF}:8:{ops.RECORD_BYTES}", "inbox_type": "msg"}
FEEDS = {"feeds": ["sink:msg"]}


def pair(supervisor, producer="probe", consumer="probe", **consumer_keys):
    """The consumer has slot 0."""
    sink = supervisor.run("sink", consumer, **(INBOX | consumer_keys))
    return supervisor.run("source", producer, **FEEDS), sink


def push(program, number, slot=0):
    return program.task(ops.OP_PUSH, ops.pair(slot, number)) - ops.PUSH_CODE_OFFSET


def pop(program):
    number = program.task(ops.OP_POP)
    return None if number == ops.REFUSED else number


def drain(program):
    return list(iter(lambda: pop(program), None))


def block(program):
    return program.supervisor.mailbox.at(PIPE_TABLE + 0x40 * program.status()["slot"])


def listing(supervisor):
    return {pipe["consumer"]: pipe for pipe in supervisor.json("pipes")["pipes"]}
