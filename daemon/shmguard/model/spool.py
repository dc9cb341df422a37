"""Holds many rows of JSON in little memory. As objects, 200,000 would take hundreds of MiB."""

import json
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

_ROWS_A_PAGE = 500


class Spool:
    def __init__(self, rows: Iterable[Any] = ()) -> None:
        self._pages: list[bytes] = []
        self._length = 0
        self.extend(rows)

    def extend(self, rows: Iterable[Any]) -> None:
        rows = iter(rows)
        while page := list(islice(rows, _ROWS_A_PAGE)):
            self._pages.append(zlib.compress(json.dumps(page).encode(), 1))
            self._length += len(page)

    def pages(self) -> Iterator[list[Any]]:
        return (json.loads(zlib.decompress(page)) for page in self._pages)

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.pages())

    def __len__(self) -> int:
        return self._length
