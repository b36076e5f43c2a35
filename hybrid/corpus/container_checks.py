"""Detecting truncated media files from the sizes in their containers. FFmpeg reads them without an error."""

import io
import re
from collections.abc import Callable
from typing import BinaryIO

_SIZE_TOLERANCE_BYTES = 1024  # the header of a complete file may overstate its size by this much
_SOX_PLACEHOLDER_SIZES = range(0x7F00_0000, 0x8000_0100)
_MIN_FFMPEG_PLACEHOLDER_SIZE = 0xFFFF_0000
_MP3_LENGTH_TAG_PATTERN = re.compile(rb"Xing|Info|VBRI")
_ID3_HEADER_BYTES = 10
_MAX_OGG_PAGE_BYTES = 65307
_OGG_PAGE_HEADER_BYTES = 27
_OGG_END_OF_STREAM_FLAG = 4
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MPEG_TS_PACKET_SIZES = (188, 192, 204)


def is_size_missing(declared_bytes: int, actual_bytes: int) -> bool:
    """Return whether `declared_bytes` exceeds `actual_bytes` by more than `_SIZE_TOLERANCE_BYTES`.

    A placeholder size near 2 or 4 GiB gives False. A program that writes to a pipe declares one, because it
    cannot correct its header.
    """
    is_placeholder = declared_bytes in _SOX_PLACEHOLDER_SIZES or declared_bytes > _MIN_FFMPEG_PLACEHOLDER_SIZE
    return not is_placeholder and declared_bytes > actual_bytes + _SIZE_TOLERANCE_BYTES


def is_container_truncated(file: BinaryIO, format_name: str) -> bool:
    """Return whether `file` ends before its container does. `format_name` is FFmpeg's demuxer name."""
    is_truncated = _CHECKS_BY_FORMAT.get(format_name)
    return is_truncated is not None and is_truncated(file, file.seek(0, io.SEEK_END))


def has_mp3_length_tag(file: BinaryIO) -> bool:
    """Return whether the first MPEG frame of `file` has a Xing, Info or VBRI tag, which gives the length."""
    offset = 0
    while (header := _read_bytes_at_offset(file, offset, 64)).startswith(b"ID3") and len(
        header
    ) >= _ID3_HEADER_BYTES:
        # The size of an ID3v2 tag is a big-endian integer with seven bits in each byte.
        offset += _ID3_HEADER_BYTES + (header[6] << 21 | header[7] << 14 | header[8] << 7 | header[9])
    return bool(_MP3_LENGTH_TAG_PATTERN.search(header))


def _read_bytes_at_offset(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(offset)
    return file.read(byte_count)


def _is_riff_truncated(file: BinaryIO, file_size: int) -> bool:
    return is_size_missing(int.from_bytes(_read_bytes_at_offset(file, 4, 4), "little"), file_size)


def _is_asf_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether the File Properties Object of `file` declares more than `file_size` bytes.

    The tolerance is that of `is_size_missing`. A stream declares a size of 0.
    """
    _, _, properties = _read_bytes_at_offset(file, 0, 1 << 16).partition(_ASF_FILE_PROPERTIES_GUID)
    return is_size_missing(int.from_bytes(properties[24:32], "little"), file_size)


def _is_mp4_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether a top-level `mdat` or `moof` box of `file` extends past `file_size`."""
    offset = 0
    while offset + 8 <= file_size:
        header = _read_bytes_at_offset(file, offset, 16)
        box_size = int.from_bytes(header[:4])
        if box_size == 1:  # a 64-bit size follows the type
            box_size = int.from_bytes(header[8:])
        if box_size < 8:  # 0 means that the box extends to the end of the file
            return False
        offset += box_size
        if offset > file_size:
            return header[4:8] in (b"mdat", b"moof")  # phones append data that is not a box
    return False


def _is_caf_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether a chunk of `file` extends more than `_SIZE_TOLERANCE_BYTES` past `file_size`.

    A chunk of size -1 extends to the end of the file.
    """
    offset = 8
    while offset + 12 <= file_size:
        chunk_size = int.from_bytes(_read_bytes_at_offset(file, offset + 4, 8), signed=True)
        if chunk_size < 0:
            return False
        offset += 12 + chunk_size
    return offset > file_size + _SIZE_TOLERANCE_BYTES


def _is_matroska_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether an EBML element of `file` extends past `file_size`.

    For an element of unknown size, its children are checked.
    """
    offset = 0
    while offset < file_size:
        header = _read_bytes_at_offset(file, offset, 16).ljust(16, b"\x80")
        # The id and the size are integers whose length in bytes is one more than their leading zero bits.
        id_length = 9 - header[0].bit_length()
        size_length = 9 - header[id_length].bit_length()
        if id_length > 4 or size_length > 8:  # padding
            return False
        unknown_size = (1 << 7 * size_length) - 1
        element_size = int.from_bytes(header[id_length : id_length + size_length]) & unknown_size
        offset += id_length + size_length
        if element_size != unknown_size:
            offset += element_size
    return offset > file_size


def _is_flv_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether the last four bytes of `file` differ from its last tag's size, header included."""
    tag_size = int.from_bytes(_read_bytes_at_offset(file, file_size - 4, 4))
    if tag_size > file_size - 4:
        return True
    return int.from_bytes(_read_bytes_at_offset(file, file_size - 4 - tag_size + 1, 3)) + 11 != tag_size


def _is_mpeg_ts_truncated(_file: BinaryIO, file_size: int) -> bool:
    return all(file_size % packet_size for packet_size in _MPEG_TS_PACKET_SIZES)


def _is_ogg_truncated(file: BinaryIO, file_size: int) -> bool:
    """Return whether the last page of `file` is incomplete, or lacks the end-of-stream flag."""
    tail = _read_bytes_at_offset(file, max(0, file_size - _MAX_OGG_PAGE_BYTES), _MAX_OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < _OGG_PAGE_HEADER_BYTES:
        return True
    body_offset = _OGG_PAGE_HEADER_BYTES + page[_OGG_PAGE_HEADER_BYTES - 1]  # after the segment table
    body_size = sum(page[_OGG_PAGE_HEADER_BYTES:body_offset])
    return not page[5] & _OGG_END_OF_STREAM_FLAG or len(page) < body_offset + body_size


_CHECKS_BY_FORMAT: dict[str, Callable[[BinaryIO, int], bool]] = {
    "asf": _is_asf_truncated,
    "avi": _is_riff_truncated,
    "caf": _is_caf_truncated,
    "flv": _is_flv_truncated,
    "matroska": _is_matroska_truncated,
    "mov": _is_mp4_truncated,
    "mpegts": _is_mpeg_ts_truncated,
    "ogg": _is_ogg_truncated,
    "wav": _is_riff_truncated,
}
