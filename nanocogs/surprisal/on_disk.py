"""A list that takes no memory, for a table that is only gone through from top to bottom."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any


class OnDisk(Sequence[Any]):
    def __init__(self, items: Iterable[Any]) -> None:
        self.file, self.length = tempfile.TemporaryFile(), 0  # noqa: SIM115 (it is open as long as the list lives)
        weakref.finalize(self, self.file.close)
        for item in items:
            pickle.dump(item, self.file)
            self.length += 1

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        place = 0
        for _ in range(self.length):
            self.file.seek(place)  # another iterator may have moved it
            item, place = pickle.load(self.file), self.file.tell()
            yield item

    def __getitem__(self, index: int | slice) -> Any:
        """Quick only near the top."""
        if isinstance(index, slice):
            return list(islice(self, *index.indices(self.length)))
        return next(islice(self, range(self.length)[index], None))
