"""What must be equal for counts to compare, and what is only worth naming when it differs."""

from __future__ import annotations

import hashlib
import json
import platform
import re
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pytest_perfidious.gate.files import as_object, as_text
from pytest_perfidious.gate.wording import printable, some

# Switches such as --enable-optimizations, without their values, which may hold the install path.
_BUILD_SWITCH = re.compile(r"(?<![^\s'\"])--(?:enable|disable|with|without)-[\w-]+")


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Environment:
    facts: Mapping[str, str]

    @classmethod
    def current(cls, engine: str, identity: Mapping[str, str]) -> Environment:
        """This interpreter on this machine, counted by the engine of this name and identity."""
        switches = _BUILD_SWITCH.findall(sysconfig.get_config_var("CONFIG_ARGS") or "")
        version = platform.python_version() + getattr(sys, "abiflags", "")
        # sys.version holds the moment of the build: no two profile-guided builds count alike.
        build = digest([sys.version, sorted(switches)])
        return cls(
            {
                **identity,
                "engine": engine,
                "python": f"{platform.python_implementation()} {version}",
                "python-build": f"{build} ({platform.python_compiler().strip()})",
                "libc": " ".join(platform.libc_ver()).strip() or "unknown",
                "architecture": platform.machine(),
            }
        )

    @classmethod
    def from_json(cls, data: object) -> Environment:
        facts = as_object(data, '"environment"')
        as_text(facts.get("engine"), 'the environment\'s "engine"')
        return cls({name: as_text(fact, repr(name)) for name, fact in facts.items()})

    @property
    def engine(self) -> str:
        return self.facts["engine"]

    @property
    def title(self) -> str:
        names = ("engine", "python", "architecture")
        return printable(", ".join(self.facts[name] for name in names if name in self.facts))

    @property
    def folder(self) -> str:
        """Such as `emulated-cpython-3.12.1-x86_64-5f0c1e2a`."""
        words = re.findall(r"[a-z0-9_]+(?:\.[a-z0-9_]+)*", self.title.lower())
        return "-".join([*words, digest(dict(self.facts))])

    def differences(self, other: Environment) -> list[str]:
        """Each fact that differs, as `name theirs -> ours`."""
        return _differences(other.facts, self.facts)


@dataclass(frozen=True)
class Machine:
    """What may explain a change, and yet is no reason to refuse a comparison."""

    packages: Mapping[str, str] = field(default_factory=dict)
    cpu_flags: str = ""

    @classmethod
    def from_json(cls, data: object) -> Machine:
        fields = as_object(data, '"machine"')
        packages = as_object(fields.get("packages", {}), '"packages"')
        return cls(
            {name: as_text(version, repr(name)) for name, version in packages.items()},
            as_text(fields.get("cpu-flags", ""), '"cpu-flags"'),
        )

    def to_json(self) -> dict[str, Any]:
        return {"packages": dict(sorted(self.packages.items())), "cpu-flags": self.cpu_flags}

    def changes_since(self, before: Machine) -> list[str]:
        lines: list[str] = []
        if self == before:
            return lines
        # Packages that came or went are mostly tools that the test never imports.
        kept = {name: v for name, v in before.packages.items() if name in self.packages}
        if changed := _differences(kept, {name: self.packages[name] for name in kept}):
            lines.append(f"Packages changed since the baseline: {some(changed, 20)}")
        old, new = set(before.cpu_flags.split()), set(self.cpu_flags.split())
        if old and new and old != new:
            flags = [f"{'+' if flag in new else '-'}{flag}" for flag in sorted(old ^ new)]
            lines.append(f"The CPU's flags differ, which some libraries act on: {some(flags, 8)}")
        return lines


@cache
def this_machine() -> Machine:
    """Slow, as it reads every installed package's metadata: a passing run never calls it."""
    from importlib.metadata import distributions

    packages: dict[str, str] = {}
    for distribution in distributions():
        # A half-removed package leaves a folder with no metadata in it.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.M) for key in ("Name", "Version"))
        if name and version:
            packages.setdefault(re.sub(r"[-_.]+", "-", name[1]).lower(), version[1])
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8", errors="replace") if cpuinfo.exists() else ""
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", text, re.M)
    return Machine(packages, " ".join(sorted(flags[1].split())) if flags else "")


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [
        printable(f"{name} {old.get(name, 'none')} -> {new.get(name, 'none')}")
        for name in sorted({*old, *new})
        if old.get(name) != new.get(name)
    ]
