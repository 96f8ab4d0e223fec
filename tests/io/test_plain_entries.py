import re
from itertools import product

import pytest

from hpcmix.io.plain_entries import count_plain

PATTERNS = {"index": r"\d+", "integer": r"-?\d+", "real": r"-?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"}


def is_entry(line, kinds):
    return bool(re.fullmatch(r"[ \t]+".join(map(PATTERNS.get, kinds)), line.strip(" \t")))


@pytest.mark.parametrize("kinds", [["real"], ["index", "integer"]])
def test_every_short_line_is_judged_as_by_a_regular_expression(kinds):
    for line in map("".join, product("7.e+- ", repeat=5)):
        wanted = (1, 1) if is_entry(line, kinds) else None if line.strip() else (0, 1)
        assert count_plain(f"{line}\n".encode(), kinds) == wanted, line


def test_a_stray_byte_is_found_wherever_it_lies(random):
    kinds = ["index", "index", "real", "real"]
    lines = [f" {at}\t7  {x:.{at}E} {x}" for at, x in enumerate(random.standard_normal(40))]
    text = "\n".join([*lines, " ", ""])
    assert count_plain(text.encode(), kinds) == (40, 41)
    for at in range(len(text) - 1):
        spoilt = text[:at] + random.choice(list(",/:.-e \n")) + text[at + 1 :]
        sound = all(is_entry(line, kinds) for line in spoilt.split("\n") if line.strip())
        assert (count_plain(spoilt.encode(), kinds) is not None) == sound, at


@pytest.mark.parametrize("filler", ["1", " "])
def test_a_long_run_hides_no_fault(filler):
    for length in range(200):
        assert count_plain(f"1{filler * length},5\n2\n".encode(), ["real"]) is None
