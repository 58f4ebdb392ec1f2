"""Compresses a record to what it adds to an earlier one. The frames are a stored format.

A delta is a zstd frame that has the earlier record as its dictionary.
"""

import zstandard

_MIN_WINDOW_LOG = 17
_MIN_HASH_LOG = 13
_BYTES_PER_HASH_ENTRY_LOG = 4


def compress_delta(data: bytes, *, earlier: bytes) -> bytes:
    """Return a frame that `decompress_delta` turns into `data` again, byte for byte."""
    # With the level's own sizes, zstd would look only at the end of a large record.
    size_log = (len(earlier) + len(data)).bit_length()
    parameters = zstandard.ZstdCompressionParameters.from_level(
        1,
        window_log=max(_MIN_WINDOW_LOG, size_log),
        hash_log=max(_MIN_HASH_LOG, size_log - _BYTES_PER_HASH_ENTRY_LOG),
        # A frame that is read with the wrong record then gives an error, and not other text.
        write_checksum=True,
    )
    compressor = zstandard.ZstdCompressor(
        dict_data=_as_dictionary(earlier), compression_params=parameters
    )
    return compressor.compress(data)


def decompress_delta(frame: bytes, *, earlier: bytes) -> bytes:
    """Return the record that a frame holds, given the one that it was compressed against."""
    return zstandard.ZstdDecompressor(dict_data=_as_dictionary(earlier)).decompress(frame)


def _as_dictionary(data: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(data, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
