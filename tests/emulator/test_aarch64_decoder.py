"""The aarch64 decoder against GNU objdump, on seeded random instructions, on any machine."""

import ctypes
import random
import re
import subprocess
from array import array
from collections import namedtuple

import pytest

from tests.emulator.support import MACHINE, NATIVE, PROGRAMS, compile_library, need

Facts = namedtuple("Facts", "flow target loads stores mentions base index scale displacement form")
Decoded = namedtuple("Decoded", "text name operands facts")
PLAIN, TRAP, SYSCALL, UNSUPPORTED, JUMP, CONDITIONAL, CALL, JUMP_TO, CALL_TO, RETURN = range(10)
COPIED, ADDRESS, LITERAL, LOAD_EXCLUSIVE, STORE_EXCLUSIVE = range(5)
SP, NO_REGISTER = 31, 32
FLOWS = {
    r"b|bc?\.(al|nv)": JUMP,
    r"bc?\..*|[ct]bn?z": CONDITIONAL,
    "bl": CALL,
    "br(a[ab]z?)?": JUMP_TO,
    "blr(a[ab]z?)?": CALL_TO,
    "ret(a[ab])?": RETURN,
    "svc": SYSCALL,
    ".*": PLAIN,
}
# Privileged, for devices, or a step of a block operation without the other two.
REFUSED = "eret.*|drps|(ld|st)64b.*|cpy.*[pme].*|set.*[pme].*|smstart|rcw.*|.*sppcr?|pacm|.*171615"
ATOMIC = "(cas|swp|(ld|st)(add|clr|eor|set|[su]m(ax|in))).*"
# The bits that a sample keeps, and their values: all of the space, and then its small corners.
SPACES = [
    (0, 0, 60_000),
    (0x0A000000, 0x08000000, 20_000),
    (0x3F000000, 0x08000000, 3000),
    (0x3F207C00, 0x08007C00, 1000),
    (0x7F20FC00, 0x1E200000, 2000),
    (0xFE9FF000, 0xD61F0000, 10_000),
    (0xFFFFFBF0, 0xD65F0BF0, 200),
    (0xFFC00000, 0xD5000000, 2000),
    (0xFF000000, 0xD4000000, 2000),
]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    objdump = need("objdump" if MACHINE == "aarch64" else "aarch64-linux-gnu-objdump")
    folder, bits = tmp_path_factory.mktemp("decoder"), random.Random(1).getrandbits
    words = array("I", (bits(32) & ~kept | value for kept, value, n in SPACES for _ in range(n)))
    sources = PROGRAMS / "aarch64_decoder.c", NATIVE / "aarch64/decode.c"
    path = compile_library(folder / "decoder.so", *sources, f"-I{NATIVE}", f"-I{NATIVE}/aarch64")
    facts = (ctypes.c_int64 * len(Facts._fields) * len(words))()
    ctypes.CDLL(str(path)).describe(words.tobytes(), ctypes.c_long(len(words)), facts)
    (folder / "words").write_bytes(words.tobytes())
    command = [objdump, "-D", "-b", "binary", "-m", "aarch64", folder / "words"]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    lines = re.finditer(r"^ *(\w+):\t\w+ \t(\w\S*)\t?([^/\n]*)", listing, re.MULTILINE)
    return [
        Decoded(line[0], line[2], line[3].strip(), Facts(*facts[int(line[1], 16) // 4]))
        for line in lines
    ]


@pytest.fixture(scope="module")
def accepted(sample):
    return [found for found in sample if found.facts.flow != UNSUPPORTED]


def assert_none(wrong):
    assert [f"{found.text} {found.facts}" for found in wrong][:10] == []


def number(register):
    return SP if register in ("sp", "xzr", "wzr") else int(register[1:])


def test_only_what_cannot_be_translated_is_refused(sample):
    def is_rightly_refused(found):
        word = int(found.text.split()[1], 16)
        is_sme = word & 0x9E000000 == 0x80000000
        is_later_control = word >> 24 in (0x74, 0xF4, 0x55) or word >> 22 in (0x355, 0x356, 0x357)
        return is_sme or is_later_control or re.fullmatch(REFUSED, found.name)

    assert len(sample) > 30_000
    assert_none(f for f in sample if f.facts.flow == UNSUPPORTED and not is_rightly_refused(f))


def test_control_flow(accepted):
    names = {found.name for found in accepted}
    flows = {n: next(flow for p, flow in FLOWS.items() if re.fullmatch(p, n)) for n in names}
    assert {"braa", "blrabz", "retaa", "retab", "ret", "svc", "b.al", "tbz"} <= names
    assert_none(found for found in accepted if found.facts.flow != flows[found.name])


def test_everything_with_a_label_is_known_to_depend_on_its_address(accepted):
    def label(found):
        match = re.search(r"(?:^|, )0x(\w+)$", found.operands)
        return match and int(match[1], 16)

    def target(facts):
        is_relative = facts.flow in (JUMP, CONDITIONAL, CALL) or facts.form in (ADDRESS, LITERAL)
        return facts.target % 2**64 if is_relative else None

    assert_none(found for found in accepted if label(found) != target(found.facts))


def test_every_general_register_is_mentioned(accepted):
    assert_none(
        found
        for found in accepted
        if found.facts.flow == PLAIN
        for register in re.findall(r"\b[wx](\d+)\b", found.operands)
        if not found.facts.mentions >> int(register) & 1
    )


def test_exclusives(accepted):
    forms = {"ld": LOAD_EXCLUSIVE, "st": STORE_EXCLUSIVE}

    def expected(name):
        return forms[name[:2]] if re.fullmatch("(lda?|stl?)x[rp][bh]?", name) else None

    assert_none(
        found
        for found in accepted
        if expected(found.name)
        != (found.facts.form if found.facts.form in forms.values() else None)
    )


def test_loads_and_stores(accepted):
    def expected(found):
        if re.fullmatch("(ld|st)z?2?gm?", found.name):
            return 0, 0
        if re.fullmatch(ATOMIC, found.name):
            return 1, 1
        is_store = found.name.startswith("st") or found.operands.startswith("zva")
        return found.name.startswith("ld"), is_store

    assert_none(f for f in accepted if (f.facts.loads, f.facts.stores) != expected(f))


def test_addresses(accepted):
    """Of all that is not SVE, and of SVE's accesses with a general register as the index."""
    pattern = re.compile(r"\[(\w+)(?:, #(-?\d+)|, ([wx]\w+)(?:, \w+(?: #(\d))?)?)?\]!?(?:, \S+)?$")
    checked, wrong = 0, []
    for found in accepted:
        facts, match = found.facts, pattern.search(found.operands)
        if not match or not (facts.loads or facts.stores) or found.name.startswith("ldra"):
            continue
        base, displacement, index, scale = match.groups()
        if not re.fullmatch(r"x\d+|sp", base) or (not index and re.match("{?[zp]", found.operands)):
            continue
        checked += 1
        index = number(index) if index else NO_REGISTER
        expected = number(base), index, int(scale or 0), int(displacement or 0)
        if (facts.base, facts.index, facts.scale, facts.displacement) != expected:
            wrong.append(found)
    assert checked > 10_000
    assert_none(wrong)
