"""Turns a uid into the operator id that Flink derives from it, and an operator id into such a uid.

Flink derives an operator's id from its `uid` with MurmurHash3 (x64, 128 bits, seed 0). That hash is not
cryptographic: each step can be undone, so the last 16-byte block of a text can be solved for. About one
solution in 65,536 is plain ASCII, so a counter earlier in the text is varied until one is.
"""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint64]

_PREFIX = b"pyflink-panda/id"
_LENGTH = 48  # The prefix, the counter and the solved block.
_BATCH = 1 << 13
_C1, _C2 = 0x87C37B91114253D5, 0x4CF5AD432745937F
_N1, _N2 = 0x52DCE729, 0x38495AB5
_FINAL_FACTORS = (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53)


def operator_id_of(uid: str) -> bytes:
    text = uid.encode()
    h1, h2, whole = _word(0), _word(0), len(text) // 16 * 16
    for at in range(0, whole, 16):
        h1, h2 = _absorb(h1, h2, *_words(text[at : at + 16]))
    k1, k2 = _scramble(*_words(text[whole:]))
    h1, h2 = h1 ^ k1 ^ _word(len(text)), h2 ^ k2 ^ _word(len(text))
    h1, h2 = _mix(h1 + h2), _mix(h1 + h2 + h2)
    return bytes(np.concatenate([h1 + h2, h1 + h2 + h2]).astype("<u8").tobytes())


def uid_for(operator_id: bytes) -> str:
    h1, h2 = _before_finalisation(*_words(operator_id))
    for batch in itertools.count():
        low, high, state = _counters(batch)
        k1, k2 = _block_between(*state, h1, h2)
        for at in np.flatnonzero((k1 | k2) & _word(0x8080808080808080) == 0):
            text = _PREFIX + np.array([low[at], high[0], k1[at], k2[at]], dtype="<u8").tobytes()
            if 0 not in text:
                return text.decode("ascii")
    raise AssertionError("unreachable")


@functools.lru_cache(maxsize=32)
def _counters(batch: int) -> tuple[Words, Words, tuple[Words, Words]]:
    """The two halves of a batch of counters, and the hash's state after the prefix and each counter."""
    low, high = _letters(np.arange(_BATCH, dtype=np.uint64)), _letters(_word(batch))
    return low, high, _absorb(*_absorb(_word(0), _word(0), *_words(_PREFIX)), low, high)


def _word(number: int) -> Words:
    return np.array([number], dtype=np.uint64)


def _words(block: bytes) -> tuple[Words, Words]:
    return _word(int.from_bytes(block[:8], "little")), _word(int.from_bytes(block[8:], "little"))


def _letters(numbers: Words) -> Words:
    """Spells each number as eight letters from `a` to `p`."""
    spelt = _word(int.from_bytes(b"a" * 8, "little"))
    for digit in range(8):
        spelt = spelt + (((numbers >> _word(4 * digit)) & _word(15)) << _word(8 * digit))
    return spelt


def _rotate(words: Words, left: int) -> Words:
    return (words << _word(left % 64)) | (words >> _word(-left % 64))


def _divide(words: Words, factor: int) -> Words:
    return words * _word(pow(factor, -1, 1 << 64))


def _scramble(k1: Words, k2: Words) -> tuple[Words, Words]:
    return _rotate(k1 * _word(_C1), 31) * _word(_C2), _rotate(k2 * _word(_C2), 33) * _word(_C1)


def _absorb(h1: Words, h2: Words, k1: Words, k2: Words) -> tuple[Words, Words]:
    k1, k2 = _scramble(k1, k2)
    h1 = (_rotate(h1 ^ k1, 27) + h2) * _word(5) + _word(_N1)
    h2 = (_rotate(h2 ^ k2, 31) + h1) * _word(5) + _word(_N2)
    return h1, h2


def _block_between(h1: Words, h2: Words, next_h1: Words, next_h2: Words) -> tuple[Words, Words]:
    """The block that `_absorb` takes from one state to the next."""
    mixed1 = _rotate(_divide(next_h1 - _word(_N1), 5) - h2, -27) ^ h1
    mixed2 = _rotate(_divide(next_h2 - _word(_N2), 5) - next_h1, -31) ^ h2
    return _divide(_rotate(_divide(mixed1, _C2), -31), _C1), _divide(_rotate(_divide(mixed2, _C1), -33), _C2)


def _before_finalisation(h1: Words, h2: Words) -> tuple[Words, Words]:
    h2 = h2 - h1
    h1, h2 = _unmix(h1 - h2), _unmix(h2)
    h2 = h2 - h1
    return (h1 - h2) ^ _word(_LENGTH), h2 ^ _word(_LENGTH)


def _mix(words: Words) -> Words:
    for factor in _FINAL_FACTORS:
        words = (words ^ (words >> _word(33))) * _word(factor)
    return words ^ (words >> _word(33))


def _unmix(words: Words) -> Words:
    for factor in reversed(_FINAL_FACTORS):
        words = _divide(words ^ (words >> _word(33)), factor)
    return words ^ (words >> _word(33))
