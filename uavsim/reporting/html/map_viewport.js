// The visible part of the map, and its zoom and pan by mouse, touch and keyboard.

const [MAX_ZOOM, ZOOM_STEP, KEY_PAN_PX] = [200, 1.5, 60];
const viewport = { zoom: 1, centre: run.map.size.map((size) => size / 2) };
const pointers = new Map(); // the position of each pressed pointer, by id

const getMapSizePx = () => [view.map.clientWidth, view.map.clientHeight];
const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/** Return the pixels per grid step, and a function that converts a position on the grid to pixels. */
function getProjection() {
  const [[width, height], [mapWidth, mapHeight], [centreX, centreY]] = [getMapSizePx(), run.map.size, viewport.centre];
  const scale = viewport.zoom * Math.min(width / mapWidth, height / mapHeight);
  return { scale, toPixel: ([x, y]) => [width / 2 + (x - centreX) * scale, height / 2 - (y - centreY) * scale] };
}

/** Set the viewport, so that it stays within the map. */
function setViewport(zoom, centre) {
  viewport.zoom = clamp(zoom, 1, MAX_ZOOM);
  viewport.centre = run.map.size.map((size, axis) => clamp(centre[axis], size / 2 / viewport.zoom, size - size / 2 / viewport.zoom));
  view.map.classList.toggle("zoomed", viewport.zoom > 1);
}

/** Zoom by `factor`, and move the point at the pixel `from` to the pixel `to`. */
function transformMap(factor, from = getMapSizePx().map((size) => size / 2), to = from) {
  const [{ scale }, sizePx] = [getProjection(), getMapSizePx()];
  const zoom = clamp(viewport.zoom * factor, 1, MAX_ZOOM);
  const getShift = (axis) => (from[axis] - sizePx[axis] / 2 - ((to[axis] - sizePx[axis] / 2) * viewport.zoom) / zoom) / scale;
  setViewport(zoom, [viewport.centre[0] + getShift(0), viewport.centre[1] - getShift(1)]);
  renderFrame(player.time_s);
}

/** Show `nodes` at `time_s`, magnified at most so far that the UAVs around them are labelled. */
function zoomToNodes(nodes, time_s) {
  if (!nodes.length) return;
  const positions = interpolatePositions(time_s);
  const bounds = [0, 1].map((axis) => [Math.min, Math.max].map((extremum) => extremum(...nodes.map((node) => positions[node][axis]))));
  const fittingZoom = Math.min(...bounds.map(([min, max], axis) => (0.8 * run.map.size[axis]) / (max - min)));
  const labelledZoom = GROUND_INDEX > MAX_LABEL_COUNT ? Math.sqrt((2 * GROUND_INDEX) / MAX_LABEL_COUNT) : 1;
  setViewport(Math.min(fittingZoom, labelledZoom), bounds.map(([min, max]) => (min + max) / 2));
}

/** Return the centre of the pressed pointers, and the distance between the first two. */
function measureGesture() {
  const [first, second = first] = pointers.values();
  return { centre: first.map((value, axis) => (value + second[axis]) / 2), distance: Math.hypot(first[0] - second[0], first[1] - second[1]) };
}

const getPixel = (event) => [event.offsetX, event.offsetY];

view.map.addEventListener("pointerdown", (event) => {
  view.map.setPointerCapture(event.pointerId);
  pointers.set(event.pointerId, getPixel(event));
  setHoverPixel(getPixel(event));
});
view.map.addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return setHoverPixel(getPixel(event));
  const before = measureGesture();
  pointers.set(event.pointerId, getPixel(event));
  const after = measureGesture();
  player.hoverPixel = undefined;
  transformMap(before.distance ? after.distance / before.distance : 1, before.centre, after.centre);
});
for (const type of ["pointerup", "pointercancel"]) view.map.addEventListener(type, (event) => pointers.delete(event.pointerId));
view.map.addEventListener("pointerleave", (event) => event.pointerType === "touch" || setHoverPixel(undefined));
view.map.addEventListener("dblclick", (event) => transformMap(ZOOM_STEP ** 2, getPixel(event)));
view.map.addEventListener("wheel", (event) => {
  if (!event.cancelable || (viewport.zoom === 1 && event.deltaY >= 0)) return; // the page scrolls
  event.preventDefault();
  transformMap(ZOOM_STEP ** clamp(-event.deltaY / (event.deltaMode ? 3 : 100), -2, 2), getPixel(event));
});
view.map.addEventListener("keydown", (event) => {
  const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 }[event.key];
  const direction = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
  if (hasModifier(event) || (factor === undefined && !direction)) return;
  event.preventDefault();
  if (direction) transformMap(1, [0, 0], direction.map((sign) => sign * KEY_PAN_PX));
  else transformMap(factor);
});
view.zoomIn.addEventListener("click", () => transformMap(ZOOM_STEP));
view.zoomOut.addEventListener("click", () => transformMap(1 / ZOOM_STEP));
view.zoomReset.addEventListener("click", () => transformMap(0));
