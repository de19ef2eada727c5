"""What make_samples.py and test_samples.py share."""

from pathlib import Path

import ops
from nats import Machine
from plain_host import worker_path

FOLDER = Path(__file__).resolve().parent / "samples"
JOBS = {"policy": "job", "job_base": ops.VIEW_JOB_BASE, "job_out": f"{ops.VIEW_JOB_OUT}:8",
        "job_payload": f"{ops.VIEW_JOB_PAYLOAD}:8"}

# Each file of results, with the arguments and the input of the batch that made it.
BATCHES = {
    "lines.jsonl": (["keeper"], 'plain\n"naïve"\t𝄞\n\n'.encode() + b"\xff\x00\n" + b"x" * 65),
    "items.jsonl": (["jobs", "--range", f"{2**63 + 999}-{2**63 + 1001}"], b""),
}

# What `keeper` was left with.
WORD, RECORD, CRASHING_REQUEST = 0x5A17, 77, b"the request\x00\xff"
# The last round of `member`, and what it and the other machine put in.
ROUND, VALUES = 3, (5, 6)


class Site(Machine):
    """Its workers are scripts, so that what it stores opens on any machine."""

    def __init__(self):
        super().__init__()
        self.env["SAMPLE_WORKERS"] = str(worker_path("probe").parent)

    def command(self, *flags):
        """The catalog's path is stored, and this one holds wherever the samples are copied."""
        return ["/proc/self/cwd/catalog" if word == self.catalog else word
                for word in super().command(*flags)]

    def add(self, name, worker="probe", **keys):
        return super().add(name, script=f'exec "$SAMPLE_WORKERS/{worker}"', **keys)

    def start_for_requests(self):
        """As it was when the requests of the control socket were recorded."""
        self.add("test", "plain", request="0x800:64,0x840:64", input="0x900:16", policy="job",
                 job_base=256, job_out="512:8", inbox="0xa00:4:4", inbox_type="msg")
        self.add("direct", view_bytes=32)
        return self.start()
