"""The compress example, against the real daemon."""

import random
import subprocess

import pytest

import examples


@pytest.fixture
def compress(supervisor):
    return examples.start(supervisor, "compress")


def test_the_largest_request_fits_even_if_it_does_not_compress(compress):
    noise = random.Random(1).randbytes(64 << 20)
    frame = compress.adm("call", "--arg", 1, input=noise).stdout
    restored = subprocess.run(["zstd", "-d"], input=frame, capture_output=True, check=True).stdout
    same = restored == noise  # apart, or pytest would explain a difference byte by byte
    assert same and len(frame) > len(noise)


def test_two_processes_lose_nothing_of_the_totals(compress):
    frame = compress.adm("call", input=b"text").stdout
    compress.adm("bench", "--file", "-", "--count", 49_999, "--in-flight", 64, "--warm-up", 0,
                 "--timeout", "1m", input=b"text")
    status = compress.status()
    assert status["counters"] == {"requests": 50_000}
    assert status["fields"] == {"bytes_in": 50_000 * 4, "bytes_out": 50_000 * len(frame)}
