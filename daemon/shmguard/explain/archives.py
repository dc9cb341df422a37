"""Opens a log that is compressed, and refuses what would only pass for a log with no error."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from io import BufferedIOBase, BufferedReader, RawIOBase
from typing import BinaryIO, cast

from shmguard.errors import ShmguardError
from shmguard.explain.logscan import BLOCK_BYTES

_READERS: dict[bytes, Callable[[BufferedReader], BufferedIOBase]] = {
    rb"\x1f\x8b": lambda log: gzip.GzipFile(fileobj=log),
    rb"BZh[1-9](?:1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\xfd7zXZ\0": lzma.LZMAFile,
}
# What each is, and a command that prints its text.
_REFUSED = {
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": ("a zstd file", "zstdcat"),
    rb"PK[\x03\x05\x07][\x04\x06\x08]": ("a zip archive", "unzip -p"),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", "7z e -so"),
    rb"Rar!\x1a\x07": ("a rar archive", "unrar p"),
    rb"\x04\x22\x4d\x18|\x02\x21\x4c\x18": ("an lz4 file", "lz4cat"),
    rb"\x5d\0\0": ("an lzma file", "lzcat"),
    rb"LZIP\x01": ("an lzip file", "lzip -dc"),
    rb"\x89LZO\0": ("an lzop file", "lzop -dc"),
    rb"\x1f\x9d": ("a compress file", "zcat"),
    rb"(?s:.{257})ustar[\0 ]": ("a tar archive", "tar -xOf"),
    rb"LPKSHHRH": ("a journal file", "journalctl --file"),
    rb"\x1f\x8b|BZh[1-9]1AY&SY|\xfd7zXZ\0": ("compressed twice", "zcat"),
}


def chunks(file: BinaryIO, name: str, note: Callable[[str], None]) -> Iterator[bytes]:
    """A job that is killed leaves its compressed log cut short, so what can be read is read."""
    log: BufferedReader = BufferedReader(cast("RawIOBase", file))  # to peek
    head = log.peek()
    opener = next((one for magic, one in _READERS.items() if re.match(magic, head)), None)
    read = partial(opener(log).read1 if opener else log.read, BLOCK_BYTES)
    first = b""
    try:
        first = read()
        for magic, (what, tool) in _REFUSED.items():
            if re.match(magic, first):
                raise ShmguardError(f"{name} is {what}. Use: {tool} LOG | shmguard explain")
        yield first
        yield from iter(read, b"")
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # the disk's fault, and not the data's
            raise
        if not first:
            raise ShmguardError(f"{name} is damaged: {error}") from None
        note(f"{name} is damaged, so only its start was read: {error}")
