"""Builds the guest: Debian's arm64 kernel and Python, and this project cross-compiled for them."""

import hashlib
import os
import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

HERE = Path(__file__).parent
CACHE = Path(".cache/pmu-lab").absolute()
PROJECT = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]

SUITE = "bookworm"
PYTHON = "3.11"
SITE = f"usr/local/lib/python{PYTHON}/dist-packages"
COMPILER = "aarch64-linux-gnu-gcc"
PACKAGES = [
    "linux-image-cloud-arm64",
    "busybox-static",
    "python3",
    "libpython3-dev",
    "libc6-dev",
    "libstdc++6",
    "libpfm4",
]
MODULES = ["virtio_ring", "virtio", "virtio_mmio", "virtio_blk"]
USER_ID = 1000


def check_host():
    # Debian keeps mke2fs outside an ordinary user's path.
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    native = platform.machine() == "aarch64"
    programs = {
        "qemu-system-aarch64": "qemu-system-arm",
        COMPILER: "gcc" if native else "gcc-aarch64-linux-gnu",
        "mmdebstrap": "mmdebstrap",
        "mke2fs": "e2fsprogs",
        "cpio": "cpio",
    }
    lacking = [package for program, package in programs.items() if not shutil.which(program)]
    if not Path("/usr/share/keyrings/debian-archive-keyring.gpg").exists():
        lacking.append("debian-archive-keyring")
    if lacking:
        sys.exit(f"pmu-lab: this host lacks packages. Run: apt-get install {' '.join(lacking)}")


def run(*command, **options):
    command = [str(word) for word in command]
    done = subprocess.run(command, capture_output=True, **options)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace")
        sys.exit(f"{output}pmu-lab: {command[0]} failed")
    return done.stdout


def digest(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def system(packages, wheels, warm_up):
    """The folder that holds `kernel`, `initrd`, `disk`, and the disk's files under `root`."""
    packages = sorted({*PACKAGES, *packages})
    wheels = sorted({*PROJECT["dependencies"], *wheels})
    recipe = [path.read_bytes() for path in (Path(__file__), HERE / "init")]
    folder = CACHE / f"system-{digest(packages, wheels, recipe)}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            print("pmu-lab: building the guest", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            root = folder / "root"
            root.mkdir(parents=True)
            _unpack(root, packages, wheels)
            _make_boot_files(root, folder)
            _configure(root)
            run(
                "mke2fs",
                "-q",
                "-t",
                "ext4",
                "-O",
                "^has_journal",
                "-d",
                root,
                folder / "disk",
                "3G",
            )
            warm_up(folder)
            (folder / "ready").touch()
    return folder


def _unpack(root, packages, wheels):
    # `extract` only unpacks: no script of any package runs, so nothing needs to emulate arm64.
    run(
        "mmdebstrap",
        "--variant=extract",
        f"--mode={'root' if os.geteuid() == 0 else 'chrootless'}",
        "--architectures=arm64",
        "--skip=check/qemu",
        f"--include={','.join(packages)}",
        SUITE,
        root,
    )
    platforms = [f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_28", "_2_34")]
    pip = [sys.executable, "-m", "pip", "install", "--no-compile", "--only-binary=:all:"]
    run(*pip, f"--python-version={PYTHON}", *platforms, f"--target={root / SITE}", *wheels)


def _make_boot_files(root, folder):
    next(root.glob("boot/vmlinuz-*")).rename(folder / "kernel")
    initrd = folder / "initrd-files"
    (initrd / "bin").mkdir(parents=True)
    shutil.copy(root / "bin/busybox", initrd / "bin")
    shutil.copy(HERE / "init", initrd)
    (initrd / "init").chmod(0o755)
    for module in MODULES:
        shutil.copy(next(root.glob(f"lib/modules/**/{module}.ko")), initrd)
    names = "\n".join(str(path.relative_to(initrd)) for path in sorted(initrd.rglob("*")))
    archive = run("cpio", "--create", "--format=newc", input=names.encode(), cwd=initrd)
    (folder / "initrd").write_bytes(archive)
    shutil.rmtree(root / "lib/modules")


def _configure(root):
    """What the packages' scripts would have done, as far as tests need it."""
    for name in ("proc", "sys", "dev", "tmp", "home", "opt/busybox"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "etc/passwd").write_text(
        f"root:x:0:0::/:/bin/sh\nlab:x:{USER_ID}:{USER_ID}::/home/lab:/bin/sh\n"
    )
    (root / "etc/group").write_text(f"root:x:0:\nlab:x:{USER_ID}:\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    links = {"bin/sh": "busybox", "usr/bin/python": "python3", "usr/bin/cc": "gcc"}
    for link, target in links.items():
        if not (root / link).is_symlink() and (root / link).with_name(target).exists():
            (root / link).symlink_to(target)
    # The guest's user fills these, so the host needs no Python of the guest's version.
    for source in {path.parent for path in root.glob("usr/**/*.py")}:
        (source / "__pycache__").mkdir(exist_ok=True)
        (source / "__pycache__").chmod(0o777)


def extensions(system_folder):
    """Each extension's place in the project, and the file built for it."""
    root = system_folder / "root"
    libraries = root / "usr/lib/aarch64-linux-gnu"
    # The guest's own headers and libc come before the cross compiler's, which may be newer.
    guest = [f"--sysroot={root}", f"-B{libraries}", f"-L{libraries}"]
    for include in (f"python{PYTHON}", "aarch64-linux-gnu", ""):
        guest += ["-isystem", root / "usr/include" / include]
    built = {}
    with FileLock(CACHE / "extensions.lock"):
        for module in runpy.run_path("native/build.py")["extensions"]("aarch64"):
            arguments = [
                *("-shared", "-fPIC", "-g", "-DNDEBUG", "-Werror", *module.extra_compile_args),
                *(f"-I{folder}" for folder in module.include_dirs),
                *(
                    f"-D{name}={1 if value is None else value}"
                    for name, value in module.define_macros
                ),
                *module.sources,
                *module.extra_link_args,
                *(f"-l{library}" for library in module.libraries),
            ]
            inputs = [Path(path).read_bytes() for path in (*module.sources, *module.depends)]
            output = CACHE / f"{module.name}-{digest(SUITE, arguments, inputs)}.so"
            if not output.exists():
                for stale in CACHE.glob(f"{module.name}-*.so"):
                    stale.unlink()
                run(COMPILER, *guest, *arguments, "-o", CACHE / "partial.so")
                (CACHE / "partial.so").rename(output)
            built[f"{module.name.replace('.', '/')}.so"] = output.read_bytes()
    return built
