"""Two ranks of DeepSpeed's all-reduce on the CPU. Prints `done` at the end."""

import os

import deepspeed
import torch

RANKS = 2
FLOATS = 8 << 20  # as many as one of its two buffers holds


def reduce_twice(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    deepspeed.init_distributed("gloo")
    for _ in range(2):
        tensor = torch.ones(FLOATS)
        deepspeed.comm.inference_all_reduce(tensor)
        assert tensor[-1] == RANKS
    deepspeed.comm.barrier()


if __name__ == "__main__":
    os.environ.update(WORLD_SIZE=str(RANKS), LOCAL_SIZE=str(RANKS), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    torch.multiprocessing.start_processes(reduce_twice, nprocs=RANKS, start_method="fork")
    print("done")
