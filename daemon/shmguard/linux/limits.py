"""The limits of a process, and those of an IPC namespace."""

import contextlib
import ctypes
import errno
import os
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from shmguard.linux import ipc, libc, procfs, tree

CLONE_NEWIPC = 0x08000000

T = TypeVar("T")


def open_files(pid: int) -> tuple[int, int]:
    """The soft limit, and the hard one."""
    found = re.search(r"Max open files +(\d+) +(\d+)", procfs.read(f"/proc/{pid}/limits"))
    if not found:
        raise ProcessLookupError(pid)
    return int(found[1]), int(found[2])


def count_open_files(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def count_mappings(pid: int) -> int:
    return procfs.read(f"/proc/{pid}/maps").count("\n")


def sysv_segments() -> tuple[int, int]:
    """How many there are, and may be."""
    libc.call("shmctl", 0, ipc.SHM_INFO, info := (ctypes.c_int * 16)())
    return info[0], int(procfs.read("/proc/sys/kernel/shmmni"))


def _path(sysctl: str) -> str:
    return "/proc/sys/" + sysctl.replace(".", "/")


def read_sysctls(names: Iterable[str]) -> dict[str, int]:
    found = {}
    for name in names:
        with contextlib.suppress(FileNotFoundError):  # a kernel built without it
            found[name] = int(procfs.read(_path(name)))
    return found


def write_sysctls(values: Mapping[str, int]) -> None:
    for name, value in values.items():
        try:
            Path(_path(name)).write_text(str(value))
        except OSError as error:
            if error.errno != errno.EROFS:
                raise
            # As it is in the unit and in a pod. The writer's namespace counts, by either way.
            Path(tree.INIT_ROOT + _path(name)).write_text(str(value))


def configured_sysctls() -> set[str]:
    """Those that the node's files set, to whatever value."""
    names, root = set[str](), Path(tree.INIT_ROOT if os.path.exists(tree.INIT_ROOT) else "/")
    files = [root / "etc/sysctl.conf"]
    for above in ("etc", "run", "usr/local/lib", "usr/lib"):
        files += (root / above / "sysctl.d").glob("*.conf")
    for file in files:
        names.update(re.findall(r"(?m)^\s*-?([\w./]+)\s*=", procfs.read_or_empty(str(file))))
    return {name.replace("/", ".") for name in names}


def is_first(namespace: int) -> bool:
    return os.fstat(namespace).st_ino == procfs.FIRST_NAMESPACES["ipc"]


def is_own(namespace: int | str) -> bool:
    return os.path.samestat(os.stat(namespace), os.stat("/proc/self/ns/ipc"))


def in_namespace(namespace: int, call: Callable[[], T]) -> T:
    """In a thread that ends with the call, so that no other work is ever done there."""

    def enter_and_call() -> T:
        libc.call("setns", namespace, CLONE_NEWIPC)
        return call()

    if is_own(namespace):
        return call()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_call).result()
