"""A self-contained HTML page of notes, tables and images, which works offline. All strings are escaped."""

import base64
import struct
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import quote

lazy import jinja2

from uavsim.reporting.mission_report import ReportSection

REPORT_FILE_NAME = "report.html"
_PNG_PIXELS_PER_CSS_PIXEL = 2.1  # scales the 8-point text of a 300 dpi plot to the font size of the page
_MAX_EMBEDDED_BYTES = 4_000_000


def write_page(
    path: Path,
    title: str,
    *,
    notes: Sequence[str] = (),
    sections: Sequence[ReportSection] = (),
    replay_data: Mapping[str, Any] | None = None,
) -> None:
    """Write the page to `path`. It contains no timestamp, so equal arguments give identical files."""
    loader = jinja2.PackageLoader("uavsim.reporting.html", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"embed_png": _embed_png, "link_files": _link_files}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    template = environment.get_template("run.html" if replay_data else "page.html")
    version = metadata.version("uavsim")
    html = template.render(title=title, notes=notes, sections=sections, data=replay_data, version=version)
    path.write_text(html + "\n", encoding="utf-8", newline="")


def _embed_png(path: Path) -> dict[str, str | int]:
    """Return the attributes of an <img> element that embeds the PNG file at `path`."""
    content = path.read_bytes()
    width_css_px, height_css_px = (
        round(size_px / _PNG_PIXELS_PER_CSS_PIXEL) for size_px in struct.unpack_from(">II", content, 16)
    )
    return {"src": build_data_url(content, "image/png"), "width": width_css_px, "height": height_css_px}


def _link_files(paths: Mapping[str, Path]) -> list[dict[str, str | bool]]:
    """Return a link to each file. The smallest are embedded, up to _MAX_EMBEDDED_BYTES, and the others are relative."""
    urls, total_bytes = {}, 0
    for name, path in sorted(paths.items(), key=lambda item: item[1].stat().st_size):
        if (total_bytes := total_bytes + path.stat().st_size) <= _MAX_EMBEDDED_BYTES:
            urls[name] = build_data_url(path.read_bytes(), "application/octet-stream")
    return [{"name": name, "url": urls.get(name, quote(name)), "is_embedded": name in urls} for name in paths]


def build_data_url(content: bytes, media_type: str) -> str:
    """Return a URL that contains `content`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
