"""Undoes a Content-Encoding as the bytes arrive, a bounded amount at a time."""

import zlib
from collections.abc import Callable, Iterable, Iterator

Decoder = Callable[[Iterable[bytes]], Iterator[bytes]]

_STEP = 1 << 16


class DamagedError(Exception):
    pass


def decoder_for(encoding: bytes) -> Decoder | None:
    return _DECODERS.get(encoding.strip().lower())


def _gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    either_header = 32 + zlib.MAX_WBITS
    state = zlib.decompressobj(either_header)
    try:
        for data in chunks:
            while (output := state.decompress(data, _STEP)) or state.eof:
                yield output
                data = state.unused_data if state.eof else state.unconsumed_tail
                if state.eof:
                    state = zlib.decompressobj(either_header)
    except zlib.error:
        raise DamagedError from None


def _brotli(chunks: Iterable[bytes]) -> Iterator[bytes]:
    import brotli  # type: ignore[import-untyped]

    state = brotli.Decompressor()
    try:
        for data in chunks:
            while output := state.process(data, output_buffer_limit=_STEP):
                yield output
                data = b""
    except brotli.error:
        raise DamagedError from None


def _zstd(chunks: Iterable[bytes]) -> Iterator[bytes]:
    import zstandard

    state = zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    step = 128  # there is no limit on output, but this much input gives at most 4 MiB
    try:
        for data in chunks:
            for start in range(0, len(data), step):
                yield state.decompress(data[start : start + step])
    except zstandard.ZstdError:
        raise DamagedError from None


_DECODERS: dict[bytes, Decoder] = {
    b"": iter,
    b"identity": iter,
    b"gzip": _gzip,
    b"x-gzip": _gzip,
    b"deflate": _gzip,
    b"br": _brotli,
    b"zstd": _zstd,
}
