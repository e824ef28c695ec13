"""The hashes by which a folder knows its leavers, computed on Arrow arrays as Spark does."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from coterie.arrays.ragged import as_array
from coterie.arrays.types import Bools, Ints
from coterie.arrays.xxhash import xxhash64

HANDLE_PREFIX = r"^(?:[^\n\r\x85\u2028\u2029]*[:=/])?@?"
"""What comes before the handle in @ann, chirp:ann or friend=ann, on the text's first line."""

NOT_A_NUMBER = r"[^-0-9]"


def id_digests(ids: pa.Array | pa.ChunkedArray) -> Ints:
    """Hash each id's text, as `ids.digest` does."""
    # Tables hold many rows for each user, so only the distinct ids are hashed.
    encoded = as_array(ids).dictionary_encode(null_encoding="encode")
    return xxhash64(encoded.dictionary)[encoded.indices.to_numpy()]


def handle_digests(texts: Sequence[str]) -> pa.Array:
    """Hash a bounded number of handles, as `leavers.handle_digest` does. A number gives null."""
    # Python changes case by the same rules as Spark, which Arrow does not.
    handles = [re.sub(HANDLE_PREFIX, "", text).lower() for text in texts]
    is_number = np.array([not re.search(NOT_A_NUMBER, handle) for handle in handles], np.bool_)
    return pa.array(xxhash64(pa.array(handles, pa.string())), mask=is_number)


class LeaverDigests(NamedTuple):
    """`Leavers` in memory, for jobs that only read. It takes up to 16 bytes for each leaver."""

    users: Ints  # sorted digests of their ids and accounts
    handles: Ints  # sorted digests of the handles of the forgotten among them

    def has_ids(self, ids: pa.Array | pa.ChunkedArray) -> Bools:
        """Say which of these ids are leavers'."""
        return self.has_digests(id_digests(ids))

    def has_digests(self, digests: Ints) -> Bools:
        """Say which of these hashed ids are leavers'."""
        return is_in_sorted(digests, self.users)

    def are_mentioned(self, texts: Sequence[str]) -> Bools:
        """Say which of a bounded number of tags are forgotten users' handles."""
        digests = handle_digests(texts)
        is_listed = is_in_sorted(digests.fill_null(0).to_numpy(), self.handles)
        return is_listed & np.asarray(digests.is_valid())


def is_in_sorted(values: Ints, listed: Ints) -> Bools:
    """Say which values are in a sorted list."""
    if not len(listed):
        return np.zeros(len(values), np.bool_)
    return np.asarray(listed.take(np.searchsorted(listed, values), mode="clip") == values)
