"""Building outlines and heights from GeoJSON, with the tags of OpenStreetMap."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, model_validator
lazy from pyproj import Transformer
lazy from pyproj.exceptions import ProjError

from uavsim.arrays import Floats
from uavsim.errors import InputError, add_error_context
from uavsim.io.documents import read_json
from uavsim.io.length_units import METRES_PER_FOOT
lazy from uavsim.io import geodesy

MAX_FILE_BYTES = 100_000_000
MAX_BUILDING_COUNT = 100_000
LEVEL_HEIGHT_M = 3.0
_MAX_HEIGHT_M = 1_000
_SIZE_HINT = "Export only the buildings around the area."
_NON_BUILDING_KEYS = {"landuse", "natural", "leisure", "amenity", "highway", "waterway", "barrier", "boundary"}
_HSTORE_PATTERN = re.compile(r'"([^"]+)"=>"([^"]*)"')  # GDAL's format for the tags without a column
_HEIGHT_PATTERN = re.compile(
    r"(?P<number>\d+(?:\.\d*|,\d\d?)?) *(?:m|met(?:re|er)s?|(?P<feet>'|ft|feet) *(?:(?P<inches>\d+(?:\.\d+)?) *\")?)?"
)


class Footprint(NamedTuple):
    """The outline of a vertical prism, and its height above the ground."""

    rings_m: list[Floats]  # rows of x and y; anticlockwise around the interior, and clockwise around a hole
    height_m: float


class _Geometry(BaseModel):
    type: str
    coordinates: Any = None
    geometries: list[_Geometry] = []


class _Feature(BaseModel):
    id: Any = None
    geometry: _Geometry | None
    properties: dict[str, Any] | None = None


class _FeatureCollection(BaseModel):
    features: list[_Feature]
    crs: dict[str, Any] | None = None  # not in RFC 7946, but QGIS and GDAL write it

    @model_validator(mode="before")
    @classmethod
    def _wrap_single_feature(cls, data: Any) -> Any:
        if isinstance(data, dict) and "features" not in data:
            if "geometry" not in data:
                raise InputError("is not a GeoJSON FeatureCollection or Feature. Export the buildings as GeoJSON.")
            return data | {"features": [data]}
        return data


def orient_ring(corners_m: Floats, *, is_hole: bool = False) -> Floats:
    """Return the rows of `corners_m` in anticlockwise order, or in clockwise order for a hole."""
    x_m, y_m = (corners_m - corners_m[0]).T
    return corners_m if (x_m[:-1] @ y_m[1:] > y_m[:-1] @ x_m[1:]) != is_hole else corners_m[::-1]


def read_buildings(path: Path, origin_deg: Sequence[float], default_height_m: float | None) -> list[Footprint]:
    """Return the buildings within the projection's radius of `origin_deg`."""
    with add_error_context(file=path):
        collection = read_json(path, _FeatureCollection, MAX_FILE_BYTES, _SIZE_HINT)
        tags_by_index = _select_buildings(collection.features)
        heights_m = [_parse_height_m(tags) or default_height_m or 0.0 for tags in tags_by_index.values()]
        if missing_count := heights_m.count(0):
            index = list(tags_by_index)[heights_m.index(0)]
            label = collection.features[index].id or tags_by_index[index].get("@id")
            raise InputError(
                f"has no valid `height` or `building:levels` for {missing_count:,} of {len(heights_m):,} buildings. "
                f"The first is features.{index}{f' ({label!s:.60})' if label else ''}. "
                "Add the heights, or set terrain.building_height for the buildings without one."
            )
        outlines = [_read_rings(collection.features[index], f"features.{index}") for index in tags_by_index]
        rings = [ring for outline in outlines for ring, _ in outline]
        points_m = _project_points(np.vstack(rings), collection.crs, origin_deg)
    rings_m = iter(np.split(points_m, np.cumsum([len(ring) for ring in rings])))
    footprints = [
        Footprint([orient_ring(next(rings_m), is_hole=is_hole) for _, is_hole in outline], height_m)
        for outline, height_m in zip(outlines, heights_m, strict=True)
    ]
    return [footprint for footprint in footprints if not any(np.isnan(ring).any() for ring in footprint.rings_m)]


def _select_buildings(features: Sequence[_Feature]) -> dict[int, dict[str, str]]:
    """Return the tags of each polygon feature that is a building above the ground, by index."""
    tags_by_index = {
        index: _read_tags(feature.properties or {})
        for index, feature in enumerate(features)
        if any(_iter_polygons(feature.geometry))
    }
    has_building_tags = any("building" in tags for tags in tags_by_index.values())

    def is_building(tags: dict[str, str]) -> bool:
        if kind := tags.get("building") or tags.get("building:part"):
            return kind not in ("no", "false") and tags.get("location") != "underground"
        if "building:levels" in tags:
            return True
        return _NON_BUILDING_KEYS.isdisjoint(tags) and ("height" in tags or not has_building_tags)

    buildings = {index: tags for index, tags in tags_by_index.items() if is_building(tags)}
    if not buildings:
        raise InputError(f"has no Polygon or MultiPolygon of a building among its {len(features):,} features.")
    if len(buildings) > MAX_BUILDING_COUNT:
        raise InputError(f"has {len(buildings):,} buildings, and the limit is {MAX_BUILDING_COUNT:,}. {_SIZE_HINT}")
    return buildings


def _read_tags(properties: dict[str, Any]) -> dict[str, str]:
    """Return the non-empty properties in lower case, including those that an exporter has nested."""
    nested_tags = properties["tags"] if isinstance(properties.get("tags"), dict) else {}
    tags = dict(_HSTORE_PATTERN.findall(str(properties.get("other_tags")))) | nested_tags
    return {
        key.strip().lower().replace("building_", "building:"): str(value).strip().lower()
        for key, value in (*tags.items(), *properties.items())
        if value not in (None, "")
    }


def _parse_height_m(tags: dict[str, str]) -> float | None:
    """Return the height from the first valid tag. Of a list such as "2;3", the maximum applies."""
    for key, unit_m in (("height", 1.0), ("building:height", 1.0), ("building:levels", LEVEL_HEIGHT_M)):
        heights_m = [
            (float(match["number"].replace(",", ".")) + float(match["inches"] or 0) / 12)
            * (METRES_PER_FOOT if match["feet"] else unit_m)
            for text in tags.get(key, "").split(";")
            if (match := _HEIGHT_PATTERN.fullmatch(text.strip()))
        ]
        if 0 < max(heights_m, default=0) <= _MAX_HEIGHT_M:
            return max(heights_m)
    return None


def _iter_polygons(geometry: _Geometry | None) -> Iterator[Any]:
    if geometry is None:
        return
    if (kind := geometry.type.lower()) == "multipolygon" and isinstance(geometry.coordinates, list):
        yield from geometry.coordinates
    elif kind in ("polygon", "multipolygon"):
        yield geometry.coordinates
    for member in geometry.geometries:
        yield from _iter_polygons(member)


def _read_rings(feature: _Feature, key: str) -> list[tuple[Floats, bool]]:
    """Return the positions of each ring, and whether it is a hole."""
    try:
        rings = [
            (np.array([position[:2] for position in ring], float), index > 0)
            for polygon in _iter_polygons(feature.geometry)
            for index, ring in enumerate(polygon)
        ]
    except TypeError, ValueError, KeyError, OverflowError:
        rings = []
    if not rings or not all(ring.shape[1:] == (2,) and len(ring) >= 3 and np.isfinite(ring).all() for ring, _ in rings):
        raise InputError("must be rings of at least three [longitude, latitude].", f"{key}.geometry.coordinates")
    return rings


def _project_points(points: Floats, crs: dict[str, Any] | None, origin_deg: Sequence[float]) -> Floats:
    """Return `points`, whose coordinate system is `crs`, in metres; NaN beyond the projection's radius."""
    if crs:
        try:
            transformer = Transformer.from_crs(str(crs["properties"]["name"]), "EPSG:4326", always_xy=True)
        except ProjError, KeyError, TypeError:
            raise InputError("is not a known coordinate system. Export the file in EPSG:4326.", "crs") from None
        points = np.column_stack(transformer.transform(points[:, 0], points[:, 1]))
    for point in points[(np.abs(points) > (180, 90)).any(axis=1)][:1]:
        raise InputError(f"has the position {point.tolist()}, which is not [longitude, latitude] in degrees.")
    points_m = np.column_stack(geodesy.create_projection(*origin_deg[:2])(points[:, 0], points[:, 1]))
    if (is_distant := np.hypot(*points_m.T) > geodesy.MAX_PROJECTION_RADIUS_M).all():
        raise InputError(
            f"has no building within {geodesy.MAX_PROJECTION_RADIUS_M // 1000} km of the origin at {list(origin_deg)}: "
            f"the first is at latitude {points[0, 1]:.5f}, longitude {points[0, 0]:.5f}. "
            "terrain.origin is [latitude, longitude], and a GeoJSON position is [longitude, latitude]."
        )
    return np.where(is_distant[:, None], np.nan, points_m)
