"""The x86-64 decoder against iced-x86."""

import ctypes
import mmap
import random
import re
import ssl  # noqa: F401 (it loads libcrypto)
import sys
from array import array
from collections import namedtuple
from pathlib import Path

import numpy
import pytest
from elftools.elf.elffile import ELFFile

from tests.emulator.support import NATIVE, PAGE, PROGRAMS, compile_library, only_x86

pytestmark = only_x86
iced = pytest.importorskip("iced_x86")

Facts = namedtuple(
    "Facts", "flow target flags_use loads stores base index displacement rip_relative mentions"
)
PLAIN, TRAP, SYSCALL, UNSUPPORTED, JUMP, CONDITIONAL, CALL, JUMP_TO, CALL_TO, RETURN = range(10)
FLAGS_MAYBE_READ, FLAGS_NOT_READ, FLAGS_OVERWRITTEN = range(3)
FLOWS = {
    iced.FlowControl.NEXT: {PLAIN},
    iced.FlowControl.EXCEPTION: {PLAIN},
    iced.FlowControl.INTERRUPT: {TRAP},
    iced.FlowControl.UNCONDITIONAL_BRANCH: {JUMP},
    iced.FlowControl.CONDITIONAL_BRANCH: {CONDITIONAL},
    # iced also gives these two to privileged instructions, which can only fault.
    iced.FlowControl.CALL: {CALL, SYSCALL, PLAIN},
    iced.FlowControl.RETURN: {RETURN, PLAIN},
    iced.FlowControl.INDIRECT_BRANCH: {JUMP_TO},
    iced.FlowControl.INDIRECT_CALL: {CALL_TO},
    iced.FlowControl.XBEGIN_XABORT_XEND: {PLAIN},
}
ACCESS = iced.OpAccess
READS = {ACCESS.READ, ACCESS.COND_READ, ACCESS.READ_WRITE, ACCESS.READ_COND_WRITE}
WRITES = {ACCESS.WRITE, ACCESS.COND_WRITE, ACCESS.READ_WRITE, ACCESS.READ_COND_WRITE}
STATUS_FLAGS = sum(getattr(iced.RflagsBits, flag) for flag in ("OF", "SF", "ZF", "AF", "CF", "PF"))
INFO = iced.InstructionInfoFactory()


class Decoder:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.first_wrong_length.restype = ctypes.c_long
        self.memory = mmap.mmap(-1, 2 * PAGE)
        self.guard = ctypes.byref(ctypes.c_char.from_buffer(self.memory, PAGE))
        assert ctypes.CDLL(None).mprotect(self.guard, PAGE, 0) == 0
        self.facts = (ctypes.c_int64 * len(Facts._fields))()

    def describe(self, data):
        length = self.library.describe(data, len(data), self.guard, self.facts)
        return length, Facts(*self.facts)


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    sources = [PROGRAMS / "decoder.c", NATIVE / "x86_64" / "decode.c"]
    path = tmp_path_factory.mktemp("decoder") / "decoder.so"
    return Decoder(compile_library(path, *sources, f"-I{NATIVE}", f"-I{NATIVE / 'x86_64'}"))


def number(register):
    """Of a general register of any size; else 16."""
    full = iced.RegisterExt.full_register(register)
    return full - iced.Register.RAX if iced.RegisterExt.is_gpr64(full) else 16


def check_safety(data, theirs, ours):
    """All that a translation's behaviour depends on."""
    where = f"{data.hex()}: {theirs}: {ours}"
    if ours.flow == UNSUPPORTED:
        return
    assert ours.flow in FLOWS[theirs.flow_control], where
    if theirs.is_call_near or theirs.mnemonic == iced.Mnemonic.RET:
        assert ours.flow in (CALL, RETURN), where
    if ours.flow in (JUMP, CONDITIONAL, CALL):
        assert ours.target % 2**64 == theirs.near_branch_target, where
    if theirs.is_ip_rel_memory_operand:
        assert ours.rip_relative, where
        assert ours.displacement % 2**64 == theirs.ip_rel_memory_address, where
    if ours.flags_use != FLAGS_MAYBE_READ:
        assert not theirs.rflags_read & STATUS_FLAGS, where
    if ours.flags_use == FLAGS_OVERWRITTEN:
        assert theirs.rflags_modified & STATUS_FLAGS == STATUS_FLAGS, where
    if ours.flow != SYSCALL and not theirs.is_privileged:
        for used in INFO.info(theirs).used_registers():
            if 8 <= number(used.register) < 16:
                assert ours.mentions >> number(used.register) & 1, where


def check_memory(data, theirs, ours):
    where = f"{data.hex()}: {theirs}: {ours}"
    accesses = [used.access for used in INFO.info(theirs).used_memory()]
    assert ours.loads == sum(access in READS for access in accesses), where
    assert ours.stores == sum(access in WRITES for access in accesses), where
    if any(theirs.op_kind(i) == iced.OpKind.MEMORY for i in range(theirs.op_count)) and accesses:
        assert (ours.base, ours.index) == (number(theirs.memory_base), number(theirs.memory_index))


def libraries(pattern):
    mapped = re.findall(r" (/\S+)$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    in_numpy = Path(numpy.__file__).parent.parent.glob("numpy*/**/*.so*")
    paths = {*mapped, *map(str, in_numpy), str(Path(sys.executable).resolve())}
    return sorted(path for path in paths if re.search(pattern, path))


@pytest.mark.parametrize(
    "pattern", [r"/libc[.-]", r"/libpython|/python[\d.t]*$", "/libcrypto", r"/numpy[./]"]
)
def test_agrees_on_every_instruction(decoder, pattern):
    paths = libraries(pattern) or pytest.skip(f"needs a library that matches {pattern}")
    forms = set()
    for path in paths:
        with open(path, "rb") as file:
            section = ELFFile(file).get_section_by_name(".text")
            code = section.data() if section else b""
        lengths = array("b")
        for theirs in iced.Decoder(64, code):
            lengths.append(theirs.len if theirs.code else -theirs.len)
            form = theirs.code, theirs.memory_base, theirs.memory_index, theirs.op0_register
            if theirs.code and form not in forms:
                forms.add(form)
                data = code[theirs.ip : theirs.next_ip]
                ours, theirs = decoder.describe(data)[1], iced.Decoder(64, data).decode()
                check_safety(data, theirs, ours)
                # Tables among OpenSSL's code decode as instructions that no program runs.
                if "libcrypto" not in path and ours.flow != UNSUPPORTED:
                    check_memory(data, theirs, ours)
        wrong = decoder.library.first_wrong_length(code, len(code), lengths.tobytes())
        assert wrong == -1, f"{path}: {code[wrong : wrong + 15].hex()}"
    assert len(forms) > 1000


def test_random_bytes_get_the_right_length_or_none_and_no_more_is_read(decoder):
    generator = random.Random(1)
    starts = [
        "",
        "0f",
        "0f38",
        "0f3a",
        "660f",
        "f30f",
        "f20f",
        "c4",
        "c5",
        "62",
        "8f",
        "6748",
        "66",
    ]
    starts += ["62f1", "62f2", "62f3", "6275", "62f6", "c4e2", "c4e3", "8fe8", "8fea", "4166"]
    agreed = 0
    for _ in range(150_000):
        data = bytes.fromhex(generator.choice(starts)) + generator.randbytes(14)
        data = data[: generator.choice([15, 15, generator.randrange(1, 15)])]
        length, ours = decoder.describe(data)
        assert length <= len(data)
        theirs = iced.Decoder(64, data).decode()
        if length and theirs.code:
            assert length == theirs.len, data.hex()
            check_safety(data, theirs, ours)
            agreed += 1
    assert agreed > 40_000
