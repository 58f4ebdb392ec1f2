"""Compresses a record to what it adds to an earlier one. The frames are a stored format.

A delta is a zstd frame that has the earlier record as its dictionary.
"""

import sys

import zstandard

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MIN_WINDOW_LOG = 17
_MIN_HASH_LOG = 13
_BYTES_PER_HASH_ENTRY_LOG = 3
# What two calls share is long, and looking for shorter matches makes the frames larger.
_MIN_MATCH_BYTES = 7


def compress_delta(data: bytes, *, earlier: bytes) -> bytes:
    """Return a frame that `decompress_delta` turns into `data` again, byte for byte."""
    # With the level's own sizes, zstd would look only at the end of a large record.
    size_log = (len(earlier) + len(data)).bit_length()
    parameter = zstd.CompressionParameter
    options: dict[int, int] = {
        parameter.compression_level: 1,
        parameter.window_log: max(_MIN_WINDOW_LOG, size_log),
        parameter.hash_log: max(_MIN_HASH_LOG, size_log - _BYTES_PER_HASH_ENTRY_LOG),
        parameter.min_match: _MIN_MATCH_BYTES,
        # A frame that is read with the wrong record then gives an error, and not other text.
        parameter.checksum_flag: True,
    }
    # A prefix is a dictionary for one use. It halves the time, and `zstandard` does not offer it.
    prefix = zstd.ZstdDict(earlier, is_raw=True).as_prefix
    return zstd.compress(data, options=options, zstd_dict=prefix)


def decompress_delta(frame: bytes, *, earlier: bytes) -> bytes:
    """Return the record that a frame holds, given the one that it was compressed against."""
    dictionary = zstandard.ZstdCompressionDict(earlier, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
    return zstandard.ZstdDecompressor(dict_data=dictionary).decompress(frame)
