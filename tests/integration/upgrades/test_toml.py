"""The TOML reader agrees with Python's tomllib, on generated files and on damaged ones."""

import datetime
import json
import os
import random
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

DUMP = Path(os.environ["BUILD_DIR"]) / "tests/tools/toml_dump"
BOM = b"\xef\xbb\xbf"
TEXT = [*"abc 019#=,.[]{}\t", "\u00e9", "\u00a0", "\u201d", "\u20ac", "\U0001f642"]
ESCAPES = [r"\b", r"\t", r"\n", r"\f", r"\r", r"\"", r"\\", r"\u0000", r"\u00E9", r"\ud7ff",
           r"\U0001f642", r"\U0010FFFF"]
DAMAGE = [bytes([c]) for c in b"\"'\\[]{},=#._-+: \t\n\r0169eExobuTZ\0\x1b\x7f\x80\xff"] + [
    b'"""', b"'''", b"\r\n", b"inf", b"true", b"\\\n", b"\xc2\xa0", b"\xed\xa0\x80", BOM]


class Writer:
    """Writes valid flat TOML, in as many spellings as the grammar has."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, choices, most, least=0):
        return "".join(self.random.choices(choices, k=self.random.randint(least, most)))

    def blank(self):
        return self.pick("", "", " ", "\t", "  ")

    def line_end(self):
        return self.blank() + self.pick("", "", "#" + self.some(TEXT + ["'", '"'], 6)) + "\n"

    def digits(self, alphabet, most):
        return self.pick("", "", "_").join(self.some(alphabet, most, least=1))

    def decimal(self):
        return self.pick("", "", "+", "-") + self.pick(
            "0", self.some("123456789", 1, least=1) + self.digits("0123456789", 17))

    def integer(self):
        return self.pick(
            self.decimal(), "0x" + self.digits("0123456789abcdefABCDEF", 15),
            "0o" + self.digits("01234567", 20), "0b" + self.digits("01", 62),
            self.pick("9223372036854775807", "-9223372036854775808"))

    def real(self):
        fraction = "." + self.digits("0123456789", 20)
        exponent = self.pick("e", "E") + self.pick("", "+", "-") + self.digits("0123456789", 3)
        return self.pick(self.decimal() + self.pick(fraction, exponent, fraction + exponent),
                         self.pick("", "+", "-") + self.pick("inf", "nan"))

    def date(self):
        day = str(datetime.date.fromordinal(self.random.randint(1, 3_000_000)))
        day = self.pick(day, day, "2024-02-29", "2000-02-29")
        time = self.pick("00:00:00", "23:59:59", "07:32:19") + self.pick("", ".5", ".123456789")
        offset = self.pick("", "Z", "z", "+23:59", "-07:00")
        return self.pick(day, time, day + self.pick("T", "t", " ") + time + offset)

    def short_string(self):
        return self.pick('"' + self.some(TEXT + ESCAPES + ["'"], 8) + '"',
                         "'" + self.some(TEXT + ['"', "\\"], 8) + "'")

    def long_string(self):
        quote, extra = self.pick(('"', ESCAPES + ["\\\n", "\\ \t\n\n  ", "'''"]),
                                 ("'", ["\\", '"""']))
        body = self.some(TEXT + extra + ["\n", "\n", quote + "x", quote * 2 + "x"], 10)
        return quote * 3 + self.pick("", "\n") + body + quote * self.pick(3, 3, 4, 5)

    def array(self, depth):
        def gap():
            return self.pick(self.blank(), self.blank(), self.line_end())

        items = [gap() + self.value(depth) + gap() for _ in range(self.random.randint(0, 3))]
        return "[" + ",".join(items) + (self.pick("", ",") if items else "") + gap() + "]"

    def pairs(self, depth, most):
        for number in range(self.random.randint(0, most)):
            quoted = self.short_string()
            key = self.pick(self.some("abZ_-", 3) + str(number),
                            quoted[:-1] + f"/{number}" + quoted[-1])
            yield self.blank().join(["", key, "=", self.value(depth), ""])

    def value(self, depth):
        kinds = [self.integer, self.real, self.date, self.short_string, self.long_string,
                 lambda: self.pick("true", "false")]
        if depth < 3:
            kinds += [lambda: self.array(depth + 1),
                      lambda: "{" + ",".join(self.pairs(depth + 1, 3)) + self.blank() + "}"]
        return self.pick(*kinds)()

    def document(self):
        text = "".join(pair + self.line_end() + self.pick("", "", self.line_end())
                       for pair in self.pairs(0, 4))
        text = self.pick(text, text.removesuffix("\n"))
        return self.pick(b"", b"", BOM) + text.replace("\n", self.pick("\n", "\r\n")).encode()

    def damaged(self):
        data = self.document()
        for _ in range(self.pick(1, 1, 2)):
            at = self.random.randint(0, len(data))
            data = self.pick(
                data[:at] + self.pick(*DAMAGE) + data[at + self.pick(0, 1):],
                data[:at] + self.pick(*DAMAGE) + data[at + self.pick(0, 1):],
                data[:at] + data[at + 1:],
                self.pick(data[:at], data + b"\n" + data.split(b"\n")[0]))
        return data


class Refusal(str):
    """The reader's message."""


def rebuild(kind, contents):
    if kind == "table":
        return {bytes.fromhex(key).decode(): rebuild(*item) for key, item in contents}
    if kind == "array":
        return [rebuild(*item) for _, item in contents]
    if kind == "date":
        return tomllib.loads(f"x = {contents}")["x"] if python_has(contents) else contents
    if kind in ("string", "error"):
        text = bytes.fromhex(contents).decode()
        return Refusal(text) if kind == "error" else text
    return float.fromhex(contents) if kind == "float" else contents


def python_has(dates):
    """RFC 3339 has a year 0 and leap seconds. Python's datetime has neither."""
    return not re.search(r"0000-\d\d-\d\d|\d\d:\d\d:60", dates)


def read_all(folder, documents):
    for number, data in enumerate(documents):
        (folder / str(number)).write_bytes(data)
    run = subprocess.run([DUMP, *map(str, range(len(documents)))], cwd=folder,
                         capture_output=True, timeout=120)
    assert run.returncode in (0, 1) and run.stderr == b""
    results = [rebuild(*json.loads(line)) for line in run.stdout.splitlines()]
    return zip(documents, results, strict=True)


def reference(data):
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except ValueError:
        return None


def assert_agrees(data, ours):
    theirs = reference(data)
    if isinstance(ours, Refusal):
        place = re.match(r"\d+:(\d+): .+; .+", ours)
        assert place and 1 <= int(place[1]) <= data.count(b"\n") + 1, (data, ours)
        on_purpose = re.search("a manifest is flat|does not fit in 64 bits", ours)
        assert theirs is None or on_purpose, (data, ours)
    elif theirs is not None or python_has(data.decode()):
        # Unlike ==, repr tells 1 from 1.0 and True, 0.0 from -0.0, and equates nans.
        assert repr(ours) == repr(theirs), data


@pytest.mark.parametrize("seed", range(2))
def test_valid_files_give_the_same_values(tmp_path, seed):
    writer = Writer(seed)
    for data, ours in read_all(tmp_path, [writer.document() for _ in range(1000)]):
        assert repr(ours) == repr(reference(data)), data


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_get_the_same_verdict(tmp_path, seed):
    writer = Writer(seed)
    refused = 0
    for data, ours in read_all(tmp_path, [writer.damaged() for _ in range(2000)]):
        assert_agrees(data, ours)
        refused += isinstance(ours, Refusal)
    assert 500 < refused < 1800


def test_corners_of_the_grammar_get_the_same_verdict(tmp_path):
    values = r"""
        0x 0X1 +0x1 0x_1 0b2 0o8 00 -01 0_0 1__0 1_ _1 1. .5 1.e1 1e 1e_1 1_e1 1e1.0 0e0 -0.0 1e999
        Inf +nan infinity nan1 truex 1900-02-29 2023-02-29 2024-04-31 2024-13-01 24:00:00 07:32
        07:32:00Z 07:32:00. 2024-01-01T 2024-01-01T00:00:00+24:00 "\ud800" "\U00110000" "\x41" "\e"
        '''a'''''' [,] [1,,] [[]] {,} {a=1,} {a=1,a=2} {a=1,'a'=2} {""=1} {a} {a={a=1}}
    """.split()
    for data, ours in read_all(tmp_path, [f"x = {value}".encode() for value in values]):
        assert_agrees(data, ours)
