"""Words from text in any script.

A word is a run of letters, marks, digits and underscores, with apostrophes inside it. Scripts that
are written without spaces give overlapping pairs of characters, and an emoji is a word by itself.
"""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from coterie.arrays.ragged import Ragged
from coterie.arrays.threads import kernel
from coterie.arrays.types import Array, Ints

URL = r"(?:https?://|www\.)\S+"
EMOJI = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B50}]"

_OTHER, _LETTER, _UNSPACED, _ALONE, _APOSTROPHE = range(5)
_CLASSES = {
    _LETTER: r"[\pL\pM\pN_]",
    _UNSPACED: r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]",
    _ALONE: EMOJI,
    _OTHER: r"[\x{FE00}-\x{FE0F}]",  # these are marks, but only choose how an emoji is drawn
    _APOSTROPHE: "'",
}
_LAST = 0x20000
"""Everything from here on is taken to be Han, as nearly all of it is."""


def tokenise(texts: pa.Array) -> pa.LargeListArray:
    """Each text's words, in lower case and without its URLs."""
    plain = pc.replace_substring(pc.utf8_lower(texts.fill_null("")), "’", "'")
    plain = pc.replace_substring_regex(plain, URL, " ").cast(pa.large_string())
    rows = Ragged.from_binary(plain, np.dtype(np.uint8))
    starts, *words = _split(*rows, _classes())
    return pa.LargeListArray.from_arrays(starts, Ragged(*words).to_binary().view(pa.large_string()))


@cache
def _classes() -> Array:
    points = np.arange(_LAST + 1)
    points[0xD800:0xE000] = 0
    characters, classes = pa.array(points.astype("<u4").view("U1")), np.zeros(_LAST + 1, np.uint8)
    for kind, pattern in _CLASSES.items():
        classes[np.asarray(pc.match_substring_regex(characters, pattern))] = kind
    return classes


@kernel
def _read(text: Array, at: int, stop: int, classes: Array) -> tuple[int, int]:
    """The class of the character at `at`, and where the next one starts."""
    if at >= stop:
        return _OTHER, at + 1
    point = int(np.int64(text[at]))
    if point < 0x80:
        return classes[point], at + 1
    size = 2 + (point >= 0xE0) + (point >= 0xF0)
    point &= 0x7F >> size
    for more in range(1, size):
        point = point << 6 | text[at + more] & 0x3F
    return classes[min(point, _LAST)], at + size


@kernel
def _split(starts: Ints, text: Array, classes: Array) -> tuple[Ints, Ints, Array]:
    rows, ends = np.zeros(len(starts), np.int64), np.empty(len(text) + 1, np.int64)
    letters, count = np.empty(2 * len(text), np.uint8), 0
    ends[0] = 0
    for row in range(len(starts) - 1):
        at, stop, before = starts[row], starts[row + 1], _OTHER
        while at < stop:
            kind, following = _read(text, at, stop, classes)
            beside, after = _read(text, following, stop, classes)
            end = following
            if kind == _LETTER:
                while beside == _LETTER or (
                    beside == _APOSTROPHE and _read(text, after, stop, classes)[0] == _LETTER
                ):
                    end = following = after
                    beside, after = _read(text, following, stop, classes)
            elif kind == _UNSPACED:
                end = after if beside == _UNSPACED else at if before == _UNSPACED else following
            elif kind != _ALONE:
                end = at
            if end > at:
                for place in range(end - at):
                    letters[ends[count] + place] = text[at + place]
                ends[count + 1] = ends[count] + end - at
                count += 1
            at, before = following, kind
        rows[row + 1] = count
    return rows, ends[: count + 1], letters[: ends[count]]
