"""Tells the GPUs that a process holds from those that it only has open. It opens none itself.

A monitor opens every GPU. So do CUDA and ROCm as they start, whichever they go on to use.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from shmguard.linux import procfs

# One node for each GPU: not nvidiactl, kfd or dri/cardN. Its name is the same in a container.
NODE = re.compile(r"/dev/(?:nvidia|dri/renderD|accel/accel)\d{1,3}(?=(?: \(deleted\))?\Z)")

# A CUDA context has over 20 descriptors and maps 2 MiB. torchrun has 7 and maps little.
_CONTEXT_DESCRIPTORS, _CONTEXT_BYTES = 16, 2 * 2**20
# ROCm maps all that it allocates through the render node, and a few MiB where it runs nothing.
_RENDER_BYTES = 16 * 2**20
_DRM_MEMORY = re.compile(r"^drm-memory-\w+:\s*(\d+) KiB", re.MULTILINE)


class Opened(NamedTuple):
    name: str
    descriptors: list[bytes]


def held(thread: int, opened: Mapping[str, Opened], mapped: Mapping[str, int]) -> set[str]:
    """`opened` and `mapped`, which is in bytes, are by the path that /proc shows."""
    contexts, rendering = set(), set()
    for path, (name, descriptors) in opened.items():
        size = mapped.get(path, 0)
        if "render" in name:
            # ROCm's mappings do not pass to a fork, whose descriptors still keep the memory.
            if (size if mapped else _allocated(thread, descriptors[0])) >= _RENDER_BYTES:
                rendering.add(name)
        elif size >= _CONTEXT_BYTES or (size and len(descriptors) >= _CONTEXT_DESCRIPTORS):
            contexts.add(name)
    return contexts or rendering  # NVIDIA's GPUs have a render node too


def _allocated(thread: int, descriptor: bytes) -> int:
    about = procfs.read_or_empty(f"/proc/{thread}/fdinfo/{descriptor.decode()}")
    return 1024 * sum(map(int, _DRM_MEMORY.findall(about)))
