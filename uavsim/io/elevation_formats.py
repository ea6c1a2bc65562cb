"""Readers of SRTM and GeoTIFF elevation rasters."""

import fnmatch
import gzip
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS

from uavsim.arrays import Floats
from uavsim.errors import InputError, require_extra
from uavsim.io.length_units import METRES_PER_UNIT

MAX_FILE_BYTES = 10**9
CROP_HINT = "Crop it or reduce its resolution, for example with gdal_translate."
_MAX_TILE_BYTES = 2 * 3601**2
_TILE_NAME_PATTERN = re.compile(r"([NS])([0-8]\d|90)_?([EW])(0\d\d|1[0-7]\d|180)", re.IGNORECASE)
_METRES_PER_UNIT = METRES_PER_UNIT | dict.fromkeys(("us survey foot", "us-ft", "ftus"), 1200 / 3937)


class Raster(NamedTuple):
    """A georeferenced grid of elevations, which is read one window at a time."""

    size: tuple[int, int]  # columns and rows
    crs: CRS | None  # None for WGS 84 degrees
    transform: Floats  # the 3 × 3 affine matrix from a sample's (column, row, 1) to its coordinates in `crs`
    read_window_m: Callable[[slice, slice], NDArray[np.float32]]  # by rows and columns


def open_raster(path: Path) -> Raster:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"is larger than the limit of {MAX_FILE_BYTES / 1e9:g} GB. {CROP_HINT}", file=path)
    return _open_srtm(path) if path.suffix.lower() in (".hgt", ".gz", ".zip") else _open_geotiff(path)


def _read_tile(path: Path) -> bytes:
    """Return the bytes of a tile, which may be in an archive. The read stops just past the largest valid size."""
    try:
        if path.suffix.lower() != ".zip":
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
                return stream.read(_MAX_TILE_BYTES + 1)
        with zipfile.ZipFile(path) as archive:
            if len(names := fnmatch.filter(archive.namelist(), "[!_]*.[hH][gG][tT]")) != 1:  # not __MACOSX/
                raise InputError(f"has {len(names)} .hgt files, not 1. Extract the elevation file.", file=path)
            with archive.open(names[0]) as member:
                return member.read(_MAX_TILE_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"is truncated or cannot be read: {error}. Download it again.", file=path) from None


def _open_srtm(path: Path) -> Raster:
    file_bytes = len(content := _read_tile(path))
    side = math.isqrt(file_bytes // 2)
    if 2 * side**2 != file_bytes or side <= 60 or 3600 % (side - 1):  # the spacing is whole arcseconds, up to 60
        reason = f"is truncated or not an SRTM tile: it has {file_bytes:,} bytes"
        raise InputError(f"{reason}, and a tile has 2,884,802 or 25,934,402. Download it again.", file=path)
    if not (match := _TILE_NAME_PATTERN.search(path.name)):
        reason = "has no coordinates in its name, which locates an SRTM tile."
        raise InputError(f"{reason} Name it after its south-west corner, such as N46E007.hgt.", file=path)
    south_deg = int(match[2]) * (-1 if match[1] in "Ss" else 1)
    west_deg, step_deg = int(match[4]) * (-1 if match[3] in "Ww" else 1), 1 / (side - 1)
    samples_m = np.frombuffer(content, ">i2").reshape(side, side)
    transform = np.array([[step_deg, 0, west_deg], [0, -step_deg, south_deg + 1], [0, 0, 1]])
    return Raster((side, side), None, transform, lambda rows, columns: np.array(samples_m[rows, columns], np.float32))


@contextmanager
def _open_dataset(path: Path) -> Iterator[Any]:
    with require_extra("terrain", "A GeoTIFF in terrain.file"):
        import rasterio
    try:
        # Sidecar files are ignored, because a result directory has no copy of them.
        with (
            warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR", GDAL_PAM_ENABLED="NO"),
            rasterio.open(path, driver="GTiff") as dataset,
        ):
            yield dataset
    except (rasterio.errors.RasterioError, rasterio.errors.CRSError, UnicodeDecodeError) as error:
        reason = "is truncated, corrupt, or neither a GeoTIFF nor an SRTM .hgt tile."
        raise InputError(f"{reason} GDAL reports: {error.__cause__ or error!s:.300}", file=path) from None


def _open_geotiff(path: Path) -> Raster:
    with _open_dataset(path) as dataset:
        column_count, row_count = dataset.width, dataset.height
        dataset.read(1, window=((row_count - 1, row_count), (column_count - 1, column_count)))  # detects truncation
        if dataset.count > 2:
            raise InputError(f"has {dataset.count} bands, so it is an image. Use a raster of elevations.", file=path)
        crs = CRS(dataset.crs.to_wkt()) if dataset.crs else None
        transform = np.reshape(dataset.transform, (3, 3)) @ [[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]]  # to pixel centres
        is_invertible = np.isfinite(transform).all() and np.linalg.det(transform) != 0
        if crs is None or crs.geodetic_crs is None or dataset.transform.is_identity or not is_invertible:
            reason = "has no embedded geographic or projected coordinate system and transform."
            raise InputError(f"{reason} Add them, for example with gdal_translate -a_srs.", file=path)
        metres_per_unit = _find_metres_per_unit(path, dataset.units[0], crs)
        scale, offset = dataset.scales[0], dataset.offsets[0]

    def read_window_m(rows: slice, columns: slice) -> NDArray[np.float32]:
        with _open_dataset(path) as dataset, np.errstate(all="ignore"):
            window = ((rows.start, rows.stop), (columns.start, columns.stop))
            samples = dataset.read(1, window=window, masked=True, out_dtype=np.float32).filled(np.nan)
            return np.asarray((samples * scale + offset) * metres_per_unit)

    return Raster((column_count, row_count), None if crs.name == "WGS 84" else crs, transform, read_window_m)


def _find_metres_per_unit(path: Path, band_unit: str | None, crs: CRS) -> float:
    """Return the factor of the elevations' unit. Without a stated unit, a raster whose x is in feet is ambiguous."""
    hint = "Set the band's unit to m or ft, for example with gdal_edit -units."
    if not band_unit and crs.is_projected and (axis := crs.axis_info[0]).unit_conversion_factor != 1:
        raise InputError(f"has coordinates in {axis.unit_name}, but no unit for its elevations. {hint}", file=path)
    if (factor := _METRES_PER_UNIT.get((band_unit or "m").strip().lower())) is None:
        raise InputError(f'has elevations in the unknown unit "{band_unit:.40}". {hint}', file=path)
    return factor
