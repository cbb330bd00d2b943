"""The decompressor that records and files share."""

import gzip
import zlib
from random import Random

import cramjam
import pytest
import zstandard

from k2tui.decoding.compression import DamagedData, codec_of, decompress, decompressed

FRAMED = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": zstandard.compress,
    "lz4": lambda data: bytes(cramjam.lz4.compress(data)),
    "snappy": lambda data: bytes(cramjam.snappy.compress(data)),
}
DATA = Random(1).randbytes(70_000) * 3


@pytest.mark.parametrize("codec", FRAMED)
def test_frames_are_read_however_the_input_is_cut_into_pieces(codec):
    packed = FRAMED[codec](DATA) + FRAMED[codec](b"end")
    assert codec_of(packed[:64]) == codec
    for size in (777, len(packed)):
        pieces = (packed[start : start + size] for start in range(0, len(packed), size))
        assert b"".join(decompressed(pieces, codec)) == DATA + b"end"
    with pytest.raises(DamagedData, match="cut short"):
        list(decompressed([packed[:-1]], codec))


@pytest.mark.parametrize("codec", FRAMED)
def test_no_piece_of_a_bomb_is_large(codec):
    pieces = decompressed([FRAMED[codec](bytes(30_000_000))], codec)
    assert max(map(len, pieces)) < 10_000_000


@pytest.mark.parametrize("codec", [*FRAMED, "brotli"])
def test_the_limit_is_exact_and_the_start_is_kept(codec):
    data = b"abcdefg" * 1000
    packed = FRAMED.get(codec, lambda data: bytes(cramjam.brotli.compress(data)))(data)
    assert decompress(packed, codec, 7000) == (data, None, False)
    assert decompress(packed, codec, 6999) == (data[:-1], "Decompression stopped at 7.0 kB.", False)


def test_lz4_blocks_may_refer_to_earlier_ones_and_checksums_are_verified():
    # From the reference library: two linked blocks, with the size and both kinds of checksum.
    packed = bytes.fromhex(
        "04224d185c407011010000000000e314010000af303132333435363738390a00"
        + "ff" * 256
        + "de50313233343597cf39401b0000000ffaffffffffffffffffffffffffffffffffffff"
        + "69503536373839e5a2cbe70000000041c4a9db"
    )
    assert decompress(packed, "lz4", 10**6) == (b"0123456789" * 7000, None, False)
    assert decompress(packed.replace(b"0123", b"0124", 1), "lz4", 10**6).damaged
