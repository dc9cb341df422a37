"""Reads what a container runtime or the kubelet calls a workload. Any of this can block.

The way to a container's files is its supervisor: the conmon or containerd-shim that started it.
That works wherever a runtime keeps its data, and from a pod. No runtime's socket is used.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from shmguard.linux import bolt, procfs, tree
from shmguard.model.label import Label
from shmguard.model.records import Process, Workload
from shmguard.model.workloads import Placement

LARGEST_FILE = 1 << 20  # parsing it holds up every other thread

_NODE_ROOTS = ("", "/proc/1/root")  # a DaemonSet finds the node's files through PID 1
_MOST_ANCESTORS = 32
_CONTAINERD_DATABASE = "io.containerd.metadata.v1.bolt/meta.db"
_CRI_CONTAINERS = "io.containerd.grpc.v1.cri/containers"
# A file may be missing, or hold anything: a rootless runtime's are the user's own.
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError)


def _open(path: str, owner: int) -> tree.closing:
    """Only the owner's regular file. A user's link could lead to a device, or another's file."""
    with tree.closing(os.open(path, os.O_PATH)) as handle:
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode) or status.st_uid != owner:
            raise PermissionError(path)
        return tree.closing(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK))


def _json(path: str, owner: int) -> Any:
    with _open(path, owner) as fd:
        size = os.fstat(fd).st_size
        if size > LARGEST_FILE:
            raise ValueError(path)
        return json.loads(os.read(fd, size))


class _Supervisor(NamedTuple):
    root: str
    bundle: PurePath  # the container's directory below that root, which has its config.json
    name: str | None = None

    def spec(self, owner: int) -> Any:
        return _json(f"{self.root}{self.bundle}/config.json", owner)


def _conmon(pid: int, container: str) -> _Supervisor:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        words = os.fsdecode(file.read(LARGEST_FILE)).split("\0")
    bundle, name = (words[words.index(option) + 1] for option in ("-b", "-n"))
    store = bundle[: bundle.index(container)]  # for `podman exec` the bundle lies deeper
    return _Supervisor(f"/proc/{pid}/root", PurePath("/", store, container, "userdata"), name)


def _shim(pid: int, container: str) -> _Supervisor:
    """It works in the bundle of its first container. Those of a pod lie side by side."""
    first = PurePath(os.readlink(f"/proc/{pid}/cwd"))
    return _Supervisor(f"/proc/{pid}/root", first.parent / container)


def _supervisor(pid: int, container: str) -> _Supervisor:
    inside = re.compile(rf"(?<!conmon)[-/:]{re.escape(container)}(\.scope)?[/\n]")
    for _ in range(_MOST_ANCESTORS):
        process = procfs.stat(pid)
        read = {"conmon": _conmon, "containerd-shim": _shim}.get(process.comm)
        if read and not inside.search(procfs.read(f"/proc/{pid}/cgroup")):
            return read(pid, container)
        pid = process.parent
    raise ProcessLookupError(pid)


def _docker_directories(pid: int, container: str, owner: int) -> Iterator[str]:
    below = f"/containers/{container}"
    with contextlib.suppress(*_UNREADABLE):
        shim = _supervisor(pid, container)
        sources = (os.path.dirname(mount["source"]) for mount in shim.spec(owner)["mounts"])
        yield from {shim.root + source for source in sources if source.endswith(below)}
    for root in _NODE_ROOTS:  # it may have ended, and its shim with it
        with contextlib.suppress(*_UNREADABLE):
            yield root + _json(f"{root}/etc/docker/daemon.json", owner)["data-root"] + below
        yield f"{root}/var/lib/docker{below}"


def site_chose_the_size(workload: Workload | None) -> bool:
    """With a default of the site's in Docker, every container's size is somebody's choice."""
    for root in _NODE_ROOTS if workload and workload.runtime in ("docker", "ecs") else ():
        with contextlib.suppress(*_UNREADABLE):
            return "default-shm-size" in _json(f"{root}/etc/docker/daemon.json", 0)
    return False


def _docker(label: Label, pid: int, container: str, owner: int) -> None:
    for directory in _docker_directories(pid, container, owner):
        with contextlib.suppress(*_UNREADABLE):
            record = _json(f"{directory}/config.v2.json", owner)
            label.set_name(record["Name"].removeprefix("/"))
            label.add_image(record["Config"]["Image"])
            return
    raise FileNotFoundError(container)


def _podman(label: Label, pid: int, container: str, owner: int) -> None:
    conmon = _supervisor(pid, container)
    label.set_name(conmon.name)
    for listing in ("containers.json", "volatile-containers.json"):
        with contextlib.suppress(*_UNREADABLE):
            for record in _json(f"{conmon.root}{conmon.bundle.parents[1]}/{listing}", owner):
                if record["id"] == container:
                    label.add_image(json.loads(record["metadata"])["image-name"])
                    return


def _data_root(shim: _Supervisor) -> str:
    """The bundle's link `work` leads to DATA_ROOT/RUNTIME/NAMESPACE/ID."""
    return f"{shim.root}{PurePath(os.readlink(f'{shim.root}{shim.bundle}/work')).parents[2]}"


def _containerd(label: Label, pid: int, container: str, owner: int) -> None:
    shim = _supervisor(pid, container)
    label.set_name(shim.spec(owner).get("annotations", {}).get("nerdctl/name", container))
    with _open(f"{_data_root(shim)}/{_CONTAINERD_DATABASE}", owner) as fd:
        image = bolt.look_up(fd, "v1", shim.bundle.parent.name, "containers", container, "image")
    label.add_image(image.decode())


def _pod_container(label: Label, pid: int, container: str, owner: int) -> None:
    """Under containerd. A pod under CRI-O has no image."""
    notes = _supervisor(pid, container).spec(owner)["annotations"]
    label.add_image(notes.get("io.kubernetes.cri.image-name"))  # the pause container has none
    if not label.name:
        namespace, name = (notes[f"io.kubernetes.cri.sandbox-{k}"] for k in ("namespace", "name"))
        label.set_pod_name(namespace, name)


def pod_directory(uid: str) -> tuple[str, str] | None:
    """The node's root, and the NAMESPACE_NAME_UID that the kubelet has in its /var/log/pods."""
    for root in _NODE_ROOTS:
        with contextlib.suppress(OSError):
            for name in os.listdir(f"{root}/var/log/pods"):
                if name.split("_")[2:] == [uid]:
                    return root, name
    return None


def _pod_name(label: Label, uid: str) -> None:
    if found := pod_directory(uid):
        label.set_pod_name(*found[1].split("_")[:2])


class End(NamedTuple):
    at: float
    failed: bool


def end_of(member: Process, container: str) -> End | None:
    """How a container of this process's pod ended, if containerd says that it has."""
    if member.parent and member.workload and member.workload.container:
        with contextlib.suppress(*_UNREADABLE):
            shim = _supervisor(member.parent, member.workload.container)
            status = _json(f"{_data_root(shim)}/{_CRI_CONTAINERS}/{container}/status", 0)
            if status["FinishedAt"]:
                return End(status["FinishedAt"] / 1e9, bool(status["ExitCode"]))
    return None


READERS = {
    "docker": _docker,
    "ecs": _docker,
    "podman": _podman,
    "quadlet": _podman,
    "nerdctl": _containerd,
    "kubernetes": _pod_container,
}


def fill_in(label: Label, placed: Placement, pid: int, parent: int) -> None:
    """As much as can be read, by way of one of the workload's processes or of its parent.

    Either may have ended by now. The first process's parent is runc, which leaves it to the
    supervisor at about the moment that it is first seen.
    """
    if placed.runtime == "kubernetes" and not label.name:
        _pod_name(label, placed.name.removeprefix("pod:"))
    if placed.runtime and placed.container:
        for start in (parent, pid):
            with contextlib.suppress(*_UNREADABLE):
                READERS[placed.runtime](label, start, placed.container, placed.owner)
                return
