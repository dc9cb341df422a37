"""A real PyTorch DataLoader. Prints `batch N` as it goes, and `done` at the end."""

import argparse
import collections
import gc
import itertools
import mmap
import time

gc.disable()  # it is a third of PyTorch's import
import torch  # noqa: E402
from torch.utils.data import DataLoader, IterableDataset  # noqa: E402

gc.freeze()
gc.enable()


class Samples(IterableDataset):
    def __init__(self, tensors, tensor_bytes):
        self.tensors, self.tensor_bytes = tensors, tensor_bytes

    def __iter__(self):
        while True:
            yield [torch.ones(self.tensor_bytes, dtype=torch.uint8) for _ in range(self.tensors)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategy", choices=["file_descriptor", "file_system"])
    parser.add_argument("--batches", type=int, help="by default it runs until it is killed")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--tensors", type=int, default=4, help="segments in a batch")
    parser.add_argument("--tensor-bytes", type=int, default=4096)
    parser.add_argument("--keep", type=int, default=1, help="batches to hold on to")
    parser.add_argument(
        "--step-seconds", type=float, default=0.02, help="stands for the GPU's work"
    )
    parser.add_argument("--mappings", type=int, default=0, help="stand for tensors kept before")
    options = parser.parse_args()

    torch.multiprocessing.set_sharing_strategy(options.strategy)
    samples = Samples(options.tensors, options.tensor_bytes)
    loader = DataLoader(samples, batch_size=1, num_workers=options.workers)
    kept = collections.deque(maxlen=options.keep)
    # Neighbours differ in access, or the kernel would merge them.
    _mappings = [mmap.mmap(-1, 1, mmap.MAP_PRIVATE, n % 2) for n in range(options.mappings)]
    try:
        for number, batch in enumerate(itertools.islice(loader, options.batches), 1):
            assert all(tensor[0, -1] == 1 for tensor in batch)
            kept.append(batch)
            del batch
            print(f"batch {number}", flush=True)
            time.sleep(options.step_seconds)
    finally:
        # A purge shows as "unable to open" for a batch in transit and as "could not unlink" for
        # one in hand. Letting go here gives the second, whichever the purge hit first.
        kept.clear()
    print("done")


if __name__ == "__main__":
    main()
