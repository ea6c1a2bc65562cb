"""UTF-8 text files: read whole, or streamed and optionally gzipped."""

import gzip
import zlib
from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from uavsim.errors import InputError

MAX_FILE_BYTES = 4 * 10**9
MAX_DECOMPRESSED_CHARACTERS = 5 * 10**8
_CHUNK_CHARACTERS = 2**18
_ENCODING_MESSAGE = "is not UTF-8 text. Save it as UTF-8."


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(_ENCODING_MESSAGE, file=path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", file=path) from None


def read_chunks(path: Path, skip_line_count: int = 0) -> Generator[str]:
    """Yield the text in chunks of whole lines. Buffering the whole file would take as long as parsing it."""
    is_gzipped = path.suffix.lower() == ".gz"
    remaining_characters = MAX_DECOMPRESSED_CHARACTERS if is_gzipped else MAX_FILE_BYTES
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"exceeds the limit of {MAX_FILE_BYTES / 1e9:g} GB. Downsample or split it.", file=path)
        with (gzip.open if is_gzipped else open)(path, "rt", encoding="utf-8-sig") as stream:
            for _ in range(skip_line_count):
                stream.readline()
            while chunk := stream.read(_CHUNK_CHARACTERS) + stream.readline(remaining_characters):
                if "\0" in chunk:  # valid UTF-8, but pandas would silently truncate the cell
                    raise InputError(_ENCODING_MESSAGE, file=path)
                if (remaining_characters := remaining_characters - len(chunk)) < 0:
                    limit_mb = MAX_DECOMPRESSED_CHARACTERS / 1e6
                    raise InputError(f"decompresses to more than {limit_mb:g} MB. Decompress it first.", file=path)
                yield chunk
    except UnicodeDecodeError:
        raise InputError(_ENCODING_MESSAGE, file=path) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"is truncated or invalid gzip data: {error}. Compress it again.", file=path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", file=path) from None


def read_head(path: Path) -> str:
    """Return enough leading lines to detect the file's format."""
    head = ""
    with closing(read_chunks(path)) as chunks:
        while head.count("\n") < 10 and len(head) <= 20 * _CHUNK_CHARACTERS and (chunk := next(chunks, "")):
            head += chunk
    return head


def read_full_text(path: Path) -> str:
    return "".join(read_chunks(path))
