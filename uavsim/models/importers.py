"""Import of a user's ONNX file or torch module as a graph. Each library is imported on first use."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from uavsim.arrays import Shape
from uavsim.errors import InputError, add_error_context, require_extra
from uavsim.io.input_files import InputFile
from uavsim.models.graph import Graph


def load_onnx_graph(
    path: Path, input_shape: Shape | None, pixels: int | None, shapes: Mapping[str, Shape], macs: Mapping[str, int]
) -> Graph:
    """Return the file's graph. It is cached until the file changes, because a study loads it at every grid point."""
    file_stat = path.stat()
    file_version = (file_stat.st_ino, file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns)
    return _read_onnx_cached(path, file_version, input_shape, pixels, frozendict(shapes), frozendict(macs))


@lru_cache(maxsize=16)
def _read_onnx_cached(path: Path, file_version: object, *arguments: Any) -> Graph:
    with require_extra("onnx", "An ONNX file"):
        from uavsim.models.onnx.graph import read_onnx
    with add_error_context(file=path):
        try:
            return read_onnx(path, *arguments)
        except UnicodeError:
            raise InputError("is corrupt: it has names that are not UTF-8. Export or download it again.") from None


def load_torch_graph(source: object, input_shape: Shape | None, macs: Mapping[str, int]) -> Graph:
    """Trace `source`, which is an argument for `trace_module` or an InputFile that defines one."""
    with require_extra("torch", "A torch module"):
        from uavsim.models.torch.graph import trace_module
    if not isinstance(source, InputFile):
        return trace_module(source, input_shape, macs)
    with add_error_context(file=source):
        return trace_module(source.load_member(), input_shape, macs)
