"""Compresses each file that standard input names into the folder argv[1], in two processes."""

import importlib
import multiprocessing
import os
import sys

# By name, since type checkers need not have it.
COMPRESSOR = importlib.import_module("zstandard").ZstdCompressor(level=3, write_checksum=True)


def compress(name: str) -> None:
    with open(name, "rb") as source, open(os.path.join(sys.argv[1], name), "wb") as target:
        target.write(COMPRESSOR.compress(source.read()))


if __name__ == "__main__":
    with multiprocessing.Pool(2) as pool:
        for _ in pool.imap_unordered(compress, sys.stdin.read().split("\0")[:-1], 64):
            pass
