"""Healthy programs that may choose by the room that they see. Each argument is a step: NAME[=MIB].

A step that chooses prints `chose WHAT`. A step imports its library only when its turn comes.
"""

import ctypes
import importlib
import multiprocessing
import os
import sys
from multiprocessing import shared_memory
from pathlib import Path

MIB = 2**20
kept = []


def chose(path):
    print("chose", "/dev/shm" if str(path).startswith("/dev/shm") else "/tmp")


def heap(mib):
    kept.append(b"x" * (mib * MIB))


def import_joblib():
    importlib.import_module("joblib")


def dataloader():
    import torch

    loader = torch.utils.data.DataLoader(torch.ones(200, 1024), batch_size=4, num_workers=2)
    for _ in range(3):
        assert sum(int(batch.sum()) for batch in loader) == 200 * 1024


def joblib(mib):
    import numpy as np
    from joblib import Parallel, delayed

    def where(array):
        return array.filename

    array = np.ones(mib * MIB, dtype=np.uint8)
    try:
        chose(Parallel(n_jobs=2)(delayed(where)(array) for _ in range(2))[0])
    except Exception:
        chose(next(Path("/dev/shm").glob("joblib_*"), "/tmp"))
        raise


def array(mib):
    """multiprocessing puts it in /dev/shm if it fits there."""
    kept.append(multiprocessing.RawArray("b", mib * MIB))
    (arena, _, _), _ = kept[-1]._wrapper._state
    chose(os.readlink(f"/proc/self/fd/{arena.fd}"))


def segment(mib):
    made = shared_memory.SharedMemory(create=True, size=mib * MIB)
    child = multiprocessing.get_context("spawn").Process(target=_fill, args=[made])
    child.start()
    child.join()
    assert made.buf[-1] == 1
    made.unlink()


def _fill(made):
    made.buf[:] = b"\1" * made.size


def ray(store_mib=0):
    # Or it would look for a route to the internet, and ask the clouds' metadata servers.
    os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    Path("~/ray_bootstrap_config.yaml").expanduser().write_text("provider: {type: local}")
    import numpy as np
    import psutil
    import ray

    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=store_mib * MIB or None)
    words = (word for child in psutil.Process().children() for word in child.cmdline())
    chose(next(word for word in words if word.startswith("--plasma_directory=")).split("=")[1])
    total = ray.remote(lambda block: int(block.sum()))
    blocks = [ray.put(np.ones(50 * MIB, dtype=np.uint8)) for _ in range(4)]
    assert ray.get([total.remote(block) for block in blocks]) == [50 * MIB] * 4
    ray.shutdown()


def dask():
    import dask.array
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **local) as cluster, Client(cluster):
        ones = dask.array.ones((5000, 5000), chunks=1250)
        assert (ones + ones.T).sum().compute() == 2 * 5000**2


def queue():
    """As deep as the kernel allows, like the default of a posix_ipc that was built here."""
    depth = int(Path("/proc/sys/fs/mqueue/msg_max").read_text())
    libc, wanted = ctypes.CDLL(None, use_errno=True), (ctypes.c_long * 8)(0, depth, 8192)
    if libc.mq_open(b"/work", os.O_CREAT | os.O_RDWR, 0o600, wanted) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    for step in sys.argv[1:]:
        name, *sizes = step.split("=")
        globals()[name](*map(int, sizes))
    print("done")
