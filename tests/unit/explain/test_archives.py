import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pytest

from shmguard.errors import ShmguardError
from shmguard.explain import archives
from shmguard.explain.logscan import scan
from support.cache import CHECKOUT

LOG = (CHECKOUT / "tests/data/job.log").read_bytes()
each_format = pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])


def read(data):
    notes = []
    return scan(archives.chunks(io.BufferedReader(io.BytesIO(data)), "log", notes.append)), notes


def tar():
    out, member = io.BytesIO(), tarfile.TarInfo("job.log")
    member.size = len(LOG)
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.addfile(member, io.BytesIO(LOG))
    return out.getvalue()


def zipped():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("job.log", LOG)
    return out.getvalue()


@each_format
def test_a_compressed_log_reads_like_a_plain_one(compress):
    assert read(compress(LOG)) == (scan([LOG]), [])
    assert read(compress(LOG[:500]) + compress(LOG[500:])) == (scan([LOG]), [])
    assert read(compress(b""))[0].symptom == "unrecognised"


@each_format
def test_a_log_that_was_cut_short_is_read_as_far_as_it_goes(compress):
    sighting, (note,) = read(compress(LOG) + compress(random.Random(0).randbytes(9000))[:4000])
    assert sighting.symptom == "name_missing"
    assert "only its start" in note
    with pytest.raises(ShmguardError, match="damaged"):
        read(compress(LOG)[:10])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (zipped(), "zip archive. Use: unzip -p"),
        (tar(), "tar archive"),
        (gzip.compress(tar()), "tar archive"),
        (gzip.compress(gzip.compress(LOG)), "compressed twice"),
        (lzma.compress(LOG, lzma.FORMAT_ALONE), "lzcat"),
        (b"\x28\xb5\x2f\xfd\x04\x58", "zstdcat"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "7z archive"),
    ],
    ids=["zip", "tar", "tgz", "twice", "lzma", "zstd", "7z"],
)
def test_any_other_archive_is_refused(data, words):
    with pytest.raises(ShmguardError, match=words):
        read(data)


def test_text_that_begins_like_an_archive_is_text():
    assert read(b"BZh9 is a run's name\n" + LOG)[0].symptom == "name_missing"
