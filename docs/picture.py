"""Generate the README's image: four plots of one run, in three columns of equal height."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import uavsim

with tempfile.TemporaryDirectory() as output_directory:
    uavsim.run("fire_15uav", overrides={"output.start": "39 s"}, out=output_directory)
    columns = []
    for plot_names in (["flight_paths"], ["latency_over_time", "latency_parts"], ["gantt"]):
        panels = [Image.open(Path(output_directory, "figures", f"{name}.png")).convert("RGB") for name in plot_names]
        column = Image.fromarray(np.vstack([ImageOps.expand(panel, 30, "white") for panel in panels]))
        columns.append(ImageOps.contain(column, (2000, 900), Image.Resampling.LANCZOS))
Image.fromarray(np.hstack(columns)).quantize(256).save(Path(__file__).parent / "images/fire_15uav.png", optimize=True)
