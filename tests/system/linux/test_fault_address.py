"""From a probe's thread and address to a process and a device. tests/vm has the probes."""

import ctypes
import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shmguard.linux import kprobes

pytestmark = pytest.mark.privileged


def test_an_address_has_its_files_device_only_within_that_file():
    page = mmap.PAGESIZE
    with open(os.memfd_create("segment"), "wb") as file:
        file.truncate(3 * page)
        with mmap.mmap(file.fileno(), 2 * page, offset=page) as mapped:
            start = ctypes.addressof(ctypes.c_char.from_buffer(mapped))
            file.truncate(2 * page)
            found = [kprobes.faulted_device(os.getpid(), start + at) for at in (page - 1, page)]
        assert found == [os.fstat(file.fileno()).st_dev, 0]
    with pytest.raises(ProcessLookupError):
        kprobes.faulted_device(os.getpid(), 0)


def test_the_kernels_note_of_the_pid_counts_only_once_the_thread_has_gone():
    def pid_of(thread):
        return kprobes.pid_of(kprobes.Refusal(0.0, kprobes.FAULT, thread, 7))

    with ThreadPoolExecutor(1) as pool:
        assert pid_of(pool.submit(threading.get_native_id).result()) == os.getpid()
    assert pid_of(2**22 + 1) == 7  # past the highest pid that there can be
