"""Write the generated files of the manual. Run `python docs/generate` after changing a key or a solver."""

from json_schema import JSON_SCHEMA_PATH, render_json_schema
from reference_pages import render_pages

for path, text in (render_pages() | {JSON_SCHEMA_PATH: render_json_schema()}).items():
    path.write_text(text, encoding="utf-8")
