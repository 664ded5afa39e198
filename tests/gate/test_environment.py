import subprocess
import sys
import sysconfig

import pytest

from pytest_perfidious.gate.environment import Environment, Machine, this_machine


def built(monkeypatch, arguments, version=sys.version):
    monkeypatch.setattr(sysconfig, "get_config_var", {"CONFIG_ARGS": arguments}.get)
    monkeypatch.setattr(sys, "version", version)
    return Environment.current("emulated", {"rules": "1"})


def test_the_install_path_does_not_matter(monkeypatch):
    one = built(monkeypatch, "'--prefix=/a' '--with-openssl=/a/--with-x' '--enable-shared'")
    assert one == built(monkeypatch, "'--prefix=/b' '--with-openssl=/b' '--enable-shared'")


def test_two_builds_of_one_version_differ(monkeypatch):
    rebuilt = sys.version.replace(":", ":0", 1)
    builds = [
        built(monkeypatch, ""),
        built(monkeypatch, "'--enable-optimizations'"),
        built(monkeypatch, "", rebuilt),
    ]
    assert len({build.folder for build in builds}) == 3
    [difference] = builds[0].differences(builds[1])
    assert difference.startswith("python-build ")


def test_the_engines_identity_is_part_of_it():
    old, new = (Environment.current("emulated", {"rules": rules}) for rules in "12")
    assert new.differences(old) == ["rules 1 -> 2"]
    assert old.folder != new.folder
    assert old.folder.startswith(f"emulated-cpython-3.{sys.version_info.minor}.")


def test_a_folders_name_is_one_plain_name():
    assert Environment({"engine": "../..", "python": "a/b\\c:d"}).folder[:-8] == "a-b-c-d-"


def test_this_machine_has_the_installed_versions():
    assert this_machine().packages["pytest"] == pytest.__version__


def test_only_what_changed_is_named():
    old = Machine({"attrs": "21.4.0", "idna": "3", "gone": "1"}, "avx2 sse2")
    new = Machine({"attrs": "22.1.0", "idna": "3", "added": "1"}, "sha_ni sse2")
    packages, flags = new.changes_since(old)
    assert packages.endswith(": attrs 21.4.0 -> 22.1.0")
    assert flags.endswith(": -avx2, +sha_ni")


def test_the_gate_needs_neither_pytest_nor_native_code():
    code = (
        "import sys\n"
        "from pytest_perfidious.cli import accept, compare, show\n"
        "unwanted = ('pytest.', '_pytest.', 'cffi.', 'pytest_perfidious._native.', 'resource.')\n"
        "print([name for name in sys.modules if f'{name}.'.startswith(unwanted)])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
