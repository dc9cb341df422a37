"""A DataLoader whose workers make all their batches at once: in_flight.py MIB"""

import gc
import shutil
import sys

gc.disable()  # it is a third of PyTorch's import
import torch  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402

MIB = 2**20
WORKERS, PREFETCHED = 8, 2

mib = int(sys.argv[1])
# Samples that cost nothing to load, so the mount fills as fast as it can.
samples = [torch.ones(MIB, dtype=torch.uint8)] * mib
size = mib // (WORKERS * PREFETCHED)
batches = list(DataLoader(samples, size, num_workers=WORKERS, prefetch_factor=PREFETCHED))
assert shutil.disk_usage("/dev/shm").used >= mib * MIB
assert all(batch[-1, -1] == 1 for batch in batches)
print("done")
