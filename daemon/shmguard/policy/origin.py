"""Tells from a segment's record whether anybody meant it to stay. A name is never proof."""

from shmguard.model.families import Family, Signs
from shmguard.model.records import Entry, Life, Origin, Stamp

# No library runs inside these, so what they make is somebody's data.
_DATA_TOOLS = frozenset(
    """
    sh ash bash csh dash fish ksh tcsh zsh busybox
    cat cp cpio dd fallocate head install ln mkdir mktemp mv tee touch truncate
    7z bunzip2 bzip2 gunzip gzip lz4 pigz tar unzip xz zstd
    aria2c aws curl git gsutil rclone rsync s5cmd scp sftp sftp-server wget
    """.split()  # noqa: SIM905
)


def origin(
    family: Family, signs: Signs | None, name: str, stamp: Stamp, entry: Entry | None
) -> Origin:
    """`entry` is None where no daemon has a record. A site's own family has no `signs`."""
    if not family.reap:
        return Origin.DATA
    if signs is None:
        return Origin.LIBRARY  # the site has said that all with such a name may go
    maker, life = entry and entry.maker, (entry and entry.life) or Life()
    if maker and maker.comm in _DATA_TOOLS:
        return Origin.DATA
    if family.directory and family.top_of(name) != name:
        return Origin.LIBRARY  # what lies in a library's directory has any name and mode
    base = name.rpartition("/")[2]
    if (signs.private and stamp.mode & 0o077) or family.uid_in(base) not in (None, stamp.uid):
        return Origin.DATA
    normal_end = life.ending.as_meant if life.ending else None
    # A library maps what it makes, and leaves nothing at a normal end.
    if signs.could_be_chosen(base) and (normal_end or not life.mapped):
        return Origin.DATA
    if not signs.needs_ending(base) or normal_end is False:
        return Origin.LIBRARY
    return Origin.HANDED_OVER if normal_end else Origin.PERHAPS_HANDED_OVER
