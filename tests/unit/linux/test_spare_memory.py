import pytest

from shmguard.linux import cgroups

MIB = 2**20
# The files of the limit and of the exact counter, then memory.stat's names for a heap and a cache.
VERSIONS = {
    "memory": ("limit_in_bytes", "usage_in_bytes", "total_rss", "total_inactive_file"),
    "": ("max", "current", "anon", "inactive_file"),
}


@pytest.mark.parametrize("controller", VERSIONS)
@pytest.mark.parametrize(
    ("charged", "heap", "cache"),
    [
        (120, 120, 0),
        (120, 2, 0),  # as seen on Linux 7.3, for a second after a heap was taken
        (200, 120, 80),
        (200, 120, 190),  # the heap has pushed the cache out
    ],
)
def test_a_heap_counts_before_memory_stat_has_it(
    tmp_path, monkeypatch, controller, charged, heap, cache
):
    limit_file, counter_file, heap_name, cache_name = VERSIONS[controller]
    (pods := tmp_path / "pods").mkdir()
    (pods / f"memory.{limit_file}").write_text(f"{200 * MIB}\n")
    (pods / f"memory.{counter_file}").write_text(f"{charged * MIB}\n")
    (pods / "memory.stat").write_text(f"{heap_name} {heap * MIB}\n{cache_name} {cache * MIB}\n")
    monkeypatch.setattr(cgroups, "_root", lambda _: str(tmp_path))
    assert cgroups.spare_memory("/pods") == 70 * MIB
