import pytest

from shmguard.linux import fstab
from shmguard.linux.cgroups import NODE_MEMORY


@pytest.mark.parametrize(
    ("table", "sizes"),
    [
        (b"", []),
        (b"#tmpfs /dev/shm tmpfs size=1G\n/dev/shm /mnt none bind\nbroken /dev/shm\n", []),
        (b"# caf\xe9\nnone\t/dev/shm/  tmpfs rw,size=64g,nodev 0 0", [64 << 30]),
        (b"tmpfs /dev/shm tmpfs size=1G,size=4096\n", [4096]),
        (b"tmpfs /dev/shm tmpfs size=25%\n", [NODE_MEMORY // 4]),
        (b"tmpfs /dev/shm tmpfs size=64GB\n", [None]),  # the kernel refuses that
        (b"tmpfs /dev/shm tmpfs defaults\ntmpfs /dev/shm tmpfs size=8k\n", [None, 8192]),
    ],
)
def test_the_sizes_that_fstab_sets(tmp_path, monkeypatch, table, sizes):
    (tmp_path / "fstab").write_bytes(table)
    monkeypatch.setattr(fstab, "PATH", str(tmp_path / "fstab"))
    assert fstab.sizes("/dev/shm") == sizes


def test_a_path_stays_one_field():
    assert (
        fstab.line("/no such\nplace", 2**20) == r"tmpfs /no\040such\012place tmpfs rw,size=1M 0 0"
    )
