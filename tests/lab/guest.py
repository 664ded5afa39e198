"""Boots the guest, and runs one command there as an unprivileged user."""

import io
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from tests.lab import image

HOME = "home/lab"
WORK = f"{HOME}/project"
STATUS_MARK = b"pmu-lab: exit status "
LEFT_OUT = ("__pycache__", "build", "dist")
NO_STATUS = 125


@dataclass(frozen=True)
class Machine:
    cpu: str = "cortex-a57"
    pmu: bool = True
    #: Each instruction takes 2**shift cycles.
    shift: int = 0
    paranoid: int = 2
    #: Seconds on the host. The guest's own clock only counts instructions.
    timeout: float = 1800

    def promises(self):
        """What tests may not skip for lack of."""
        situation = "paranoid" if self.paranoid > 2 else "pmu" if self.pmu else "no-pmu"
        return f"{situation},libpfm4,unprivileged"


def run(system, machine, command, log=sys.stdout.buffer, keep_changes=False):
    with tempfile.NamedTemporaryFile(dir=image.CACHE, suffix=".tar") as job:
        with tarfile.open(fileobj=job, mode="w", format=tarfile.GNU_FORMAT) as archive:
            if not keep_changes:
                _add_project(archive, system)
            _add_file(archive, "job", _job(machine, command).encode())
        job.flush()
        return _boot(system, machine, job.name, log, keep_changes)


def warm_up(system):
    """Leave on the disk the bytecode that every boot would otherwise compile anew."""
    modules = "cffi, tabulate, filelock, tqdm, ctypes, multiprocessing.pool, concurrent.futures"
    script = f"""
        cd /tmp; echo 'import _pytest.pytester, _pytest.pytester_assertions, {modules}
def test(): pass' > test_warm.py; python3 -m pytest -q -p pytester test_warm.py > /dev/null"""
    if run(system, Machine(), ["sh", "-c", script], keep_changes=True):
        sys.exit("pmu-lab: pytest does not run in the new guest")


def _job(machine, command):
    variables = {
        "PATH": "/usr/local/bin:/usr/bin:/bin:/opt/busybox",
        "LANG": "C.UTF-8",
        "PMU_LAB_PROMISES": machine.promises(),
        "PMU_LAB_SHIFT": str(machine.shift),
    }
    settings = [f"{name}={value}" for name, value in variables.items()]
    user = shlex.join(["/opt/busybox/env", *settings, *command])
    return f"""
        /bin/busybox --install -s /opt/busybox
        export PATH=/opt/busybox
        echo {machine.paranoid} > /proc/sys/kernel/perf_event_paranoid
        mkdir -p /{WORK} && chown -R lab:lab /{HOME} && cd /{WORK}
        (su lab -c {shlex.quote(user)}; echo $? > /tmp/status) < /dev/null 2>&1 | cat
        echo "{STATUS_MARK.decode()}$(cat /tmp/status)"
    """


def _add_project(archive, system):
    def wanted(entry):
        name = os.path.basename(entry.name)
        unwanted = name.startswith(".") or name.endswith((".so", ".egg-info")) or name in LEFT_OUT
        return None if unwanted else entry

    for path in sorted(Path().iterdir()):
        archive.add(path, f"{WORK}/{path}", filter=wanted)
    for place, content in image.extensions(system).items():
        _add_file(archive, f"{WORK}/{place}", content)
    for place, text in _installation().items():
        _add_file(archive, place, text.encode())


def _installation():
    """The files of an editable install."""
    name, version = image.PROJECT["name"], image.PROJECT["version"]
    info = f"{image.SITE}/{name.replace('-', '_')}-{version}.dist-info"
    files = {
        f"{image.SITE}/{name}.pth": f"/{WORK}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in points.items())
            for group, points in image.PROJECT["entry-points"].items()
        ),
    }
    for script, point in {**image.PROJECT["scripts"], "pytest": "pytest:console_main"}.items():
        module, function = point.split(":")
        files[f"usr/local/bin/{script}"] = (
            f"#!/usr/bin/python3\nfrom {module} import {function}\nraise SystemExit({function}())\n"
        )
    return files


def _add_file(archive, name, content):
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = len(content), 0o755, int(time.time())
    archive.addfile(entry, io.BytesIO(content))


def _boot(system, machine, job, log, keep_changes):
    snapshot = "off" if keep_changes else "on"
    # Counts are exact only with one CPU. Of two disks, the guest finds the later one first.
    command = f"""
        qemu-system-aarch64 -M virt -smp 1 -m 2048 -nic none -display none -monitor none
        -cpu {machine.cpu},pmu={"on" if machine.pmu else "off"}
        -icount shift={machine.shift},sleep=off -serial stdio -no-reboot
        -kernel kernel -initrd initrd
        -drive file=../{Path(job).name},format=raw,if=none,id=job,readonly=on
        -device virtio-blk-device,drive=job
        -drive file=disk,format=raw,if=none,id=system,snapshot={snapshot}
        -device virtio-blk-device,drive=system
    """.split()
    command += ["-append", "console=ttyAMA0 loglevel=1 panic=-1"]
    status = None
    with subprocess.Popen(
        command, cwd=system, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as qemu:
        timer = threading.Timer(machine.timeout, qemu.kill)
        timer.start()
        try:
            for line in qemu.stdout:
                output, mark, number = line.partition(STATUS_MARK)
                if status is None:
                    log.write(output)
                    log.flush()
                if mark:
                    status = int(number)
        finally:
            timer.cancel()
            qemu.kill()
    if status is None:
        print(f"pmu-lab: the guest crashed, or ran for over {machine.timeout:g} s", file=sys.stderr)
        return NO_STATUS
    return status
