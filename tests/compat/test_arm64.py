"""Workers and a caller that were built for arm64, in qemu-user, under the native supervisor.

`make arm64-check` builds them and runs this.
"""

import collections
import io
import random
import re
import shlex
import signal
import subprocess

import pytest
from PIL import Image

import examples
import ops
import pipes
from client import Client
from polling import wait_until
from supervisor import Supervisor, built


class Arm64(Supervisor):
    def __init__(self, page_bytes):
        super().__init__()
        self.page_bytes = page_bytes

    def qemu(self, path):
        return ["qemu-aarch64", "-p", str(self.page_bytes), "-strace", "-D",
                f"{self.folder}/system-calls.%d", "-d", "tid", str(built(f"arm64/{path}"))]

    def add(self, name, path="tests/workers/probe", **keys):
        script = f"ulimit -c 0; exec {shlex.join(self.qemu(path))}"
        return super().add(name, script=script, **keys)

    def run_example(self, name):
        """Unconfined: qemu-user has no seccomp, and its libraries and log are outside."""
        keys = {"view_bytes": None} | examples.manifest(name) | {"sandbox": None}
        return self.add(path=f"{examples.FOLDER}/{name}/{name}", **keys).start()

    def require_whole_pages(self):
        """A real kernel would refuse others, but qemu takes any multiple of 4 KiB."""
        calls = "".join(path.read_text(errors="replace")
                        for path in self.folder.glob("system-calls.*"))
        found = re.findall(r"\b(?:mprotect|madvise)\((\w+),", calls)
        found += re.findall(r"\bmmap\(.*MAP_SHARED.*,(\w+)\)", calls)
        assert found and [text for text in found if int(text, 0) % self.page_bytes] == []


@pytest.fixture(params=[4096, 65536])
def site(request):
    with Arm64(request.param) as site:
        yield site.start()
        site.stop()
        site.require_whole_pages()


def test_compress(site):
    text = random.Random(1).randbytes(50_000) * 4
    frame = site.run_example("compress").call(text)
    assert len(frame) < len(text) / 3
    assert subprocess.check_output(["zstd", "-d"], input=frame) == text


def test_thumbnail(site):
    file = io.BytesIO()
    Image.new("RGB", (200, 100), (200, 30, 140)).save(file, "JPEG")
    small = Image.open(io.BytesIO(site.run_example("thumbnail").call(file.getvalue())))
    assert small.size == (128, 64)
    assert small.getpixel((64, 32)) == pytest.approx((200, 30, 140, 255), abs=4)


def test_words_and_tally_with_bytes_that_a_signed_char_would_make_negative(site):
    tally, words = site.run_example("tally"), site.run_example("words")
    sent = ["naïve"] * 300 + ["été"] * 200 + ["plain"] * 200
    assert words.client.call(" ".join(sent).encode()).result == len(sent)
    counts = sorted(collections.Counter(sent).items(), key=lambda item: (-item[1], item[0]))
    assert tally.call(b"").decode() == "".join(f"{count} {word}\n" for word, count in counts)


def test_linear_ends_with_the_same_bits_as_on_this_machine(site):
    linear = site.run_example("linear")
    wait_until(lambda: linear.status()["fields"]["round"] == 1000, "the last round")
    assert linear.call(b"") == subprocess.check_output([examples.executable("linear"), "1", "1000"])


def test_a_crash_is_pinned_on_its_node(site):
    program = site.run("test", nodes=2)
    bystander = program.occupy()
    reply = program.client.task(ops.OP_SEGV)
    assert (reply.status, reply.signal) == ("crashed", signal.SIGSEGV)
    assert bystander.reply().status == "interrupted" and program.task(ops.OP_NEXT, 1) == 2


def test_a_view_and_an_inbox_that_start_inside_a_large_page(site):
    site.run("first")
    sink = site.run("sink", **pipes.INBOX)
    source = site.run("source", **pipes.FEEDS)
    assert source.task(ops.OP_BUMP) == 1
    assert pipes.push(source, 7, slot=1) == pipes.OK and pipes.drain(sink) == [7]


def test_a_caller_reaches_a_native_worker_by_task_pages(site):
    Supervisor.add(site, request_bytes=100_000).start()
    client = Client(site.spawn([*site.qemu("tests/tools/caller"), "test"]))
    for body in b"small", random.Random(1).randbytes(100_000):
        assert client.call(body).data == body[::-1]
    assert client.task(ops.OP_SEGV).signal == signal.SIGSEGV
    client.close()
