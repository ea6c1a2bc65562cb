// Rendering of the map.

const [TEXT_COLOUR, MUTED_COLOUR, FAILURE_COLOUR, HOT_CELL_COLOUR] = ["#1c2329", "#5c6770", "#d55e00", "#e69f0040"];
const [USER_COLOUR, BEACON_COLOUR] = ["#cc79a7", "#009e73"];
const [FAILURE_TEXT_COLOUR, QUEUE_COLOUR, SELECTION_COLOUR] = ["#a84300", "#f5c451", "#f0e442b0"];
const MAX_LABEL_COUNT = 60; // with more UAVs, failures or queues in view, those have no labels
const backgroundImage = new Image();

/** Clear `canvas`, size it to the device resolution, and return a context whose unit is the CSS pixel. */
function resetCanvas(canvas) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "11px system-ui, sans-serif";
  return { context, width, height };
}

function strokeLines(context, lines, colour, width) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.beginPath();
  for (const [start, end] of lines) {
    context.moveTo(...start);
    context.lineTo(...end);
  }
  context.stroke();
}

function drawMap(canvas, state, selection) {
  const { context, width, height } = resetCanvas(canvas);
  const { scale, toPixel } = getProjection();
  const toRectangle = ([[left, bottom], [right, top]]) => [...toPixel([left, top]), (right - left) * scale, (top - bottom) * scale];
  const toLine = ({ source, target }) => [toPixel(source.position), toPixel(target.position)];
  const radius = clamp((60 * viewport.zoom) / Math.sqrt(GROUND_INDEX), 1.5, 6);
  const userRadius = clamp((45 * viewport.zoom) / Math.sqrt(state.nodes.length - FIRST_USER_INDEX), 1.5, 4.5);
  const isInView = ([x, y]) => x >= 0 && x <= width && y >= 0 && y <= height;

  if (backgroundImage.naturalWidth) context.drawImage(backgroundImage, ...toRectangle([[0, 0], run.map.size]));
  context.fillStyle = HOT_CELL_COLOUR;
  for (const cell of run.map.hot_cells) context.fillRect(...toRectangle(cell));
  context.strokeStyle = "#d0d7dc";
  if (run.map.area) context.strokeRect(...toRectangle(run.map.area));
  if (selection?.nodes) drawSelection(context, selection, (index) => toPixel(state.nodes[index].position), radius);
  strokeLines(context, state.links.filter((link) => !link.isRoute).map(toLine), "#5c677022", 1);
  strokeLines(context, state.links.filter((link) => link.isRoute).map(toLine), "#7d8b96", radius / 5);
  for (const [recordId, jobs] of Map.groupBy(state.branches, (job) => job.recordId)) {
    drawBranches(context, recordId >= 0 ? formatRecordLabel(recordId) : "", jobs[0].model.colour, jobs.map((job) => toPixel(job.source.position)));
  }
  for (const hop of state.hops) {
    context.globalAlpha = hop.opacity;
    strokeLines(context, [toLine(hop)], hop.model.colour, 2.5);
  }
  context.globalAlpha = 1;
  for (const node of [...state.nodes.slice(FIRST_USER_INDEX), ...state.nodes.slice(0, FIRST_USER_INDEX)]) {
    drawNode(context, node, toPixel(node.position), node.index === GROUND_INDEX ? 6 : node.index < FIRST_USER_INDEX ? radius : userRadius);
  }
  for (const hop of state.hops.filter((hop) => hop.isActive)) {
    const [source, target] = toLine(hop);
    const square = [...source.map((start, axis) => start + (target[axis] - start) * hop.progress - 5), 10, 10];
    Object.assign(context, { fillStyle: hop.model.colour, strokeStyle: "white", lineWidth: 1.5 });
    context.fillRect(...square);
    context.strokeRect(...square);
    drawPartIndex(context, hop, square[0] + 5, square[1] + 5);
  }
  drawLabels(context, state.nodes.filter((node) => isInView(toPixel(node.position))), toPixel, radius, selection?.nodes ?? []);
  drawScaleBar(context, scale / run.map.grid_step_m, width, height);
}

/** Highlight the selected nodes and, for a record, its hops. `locateNode` returns the pixel of a node index. */
function drawSelection(context, { nodes, record }, locateNode, radius) {
  const hops = record?.steps.filter((step) => step.peer >= 0) ?? [];
  strokeLines(context, hops.map((hop) => [locateNode(hop.node), locateNode(hop.peer)]), SELECTION_COLOUR, 7);
  context.fillStyle = SELECTION_COLOUR;
  for (const index of nodes) {
    context.beginPath();
    context.arc(...locateNode(index), radius + 9, 0, 2 * Math.PI);
    context.fill();
  }
}

function drawOutlinedText(context, text, x, y, colour) {
  Object.assign(context, { fillStyle: colour, strokeStyle: "white", lineWidth: 3, lineJoin: "round" });
  x = Math.min(x, context.canvas.width / devicePixelRatio - context.measureText(text).width - 1);
  context.strokeText(text, x, y);
  context.fillText(text, x, y);
}

/** Label the `nodes` in view with their UAV index, the number of their failure, and their queue length. */
function drawLabels(context, nodes, toPixel, radius, selectedIndices) {
  function forEachLabelled(hasLabel, drawLabel) {
    const candidates = nodes.filter(hasLabel);
    const labelledNodes = candidates.length <= MAX_LABEL_COUNT ? candidates : candidates.filter((node) => selectedIndices.includes(node.index));
    for (const node of labelledNodes) drawLabel(node, ...toPixel(node.position));
  }
  const offset = radius + 4;
  forEachLabelled((node) => node.index < GROUND_INDEX, (node, x, y) => drawOutlinedText(context, node.index, x + offset, y - offset + 1, TEXT_COLOUR));
  forEachLabelled((node) => node.failure >= 0, (node, x, y) => drawOutlinedText(context, `#${node.failure + 1}`, x + offset, y + offset + 3, FAILURE_TEXT_COLOUR));
  forEachLabelled((node) => node.queuedCount && !(node.failure >= 0), (node, x, y) => {
    const width = context.measureText(node.queuedCount).width + 4;
    context.fillStyle = QUEUE_COLOUR;
    context.fillRect(x - offset - width, y + offset - 4, width, 13);
    context.fillStyle = TEXT_COLOUR;
    context.fillText(node.queuedCount, x - offset - width + 2, y + offset + 6);
  });
}

/** Join the hosts at `points`, which compute parts of one request, to a label at their centre. */
function drawBranches(context, label, colour, points) {
  const centre = [0, 1].map((axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
  if (points.every(([x, y]) => Math.hypot(x - centre[0], y - centre[1]) < 1)) return;
  context.save();
  context.setLineDash([2, 3]);
  strokeLines(context, points.map((point) => [centre, point]), colour, 1.5);
  context.setLineDash([]);
  Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  drawOutlinedText(context, label, ...centre, colour);
  context.restore();
}

function drawPartIndex(context, job, x, y) {
  if (!(job?.part >= 0) || GROUND_INDEX > MAX_LABEL_COUNT * viewport.zoom ** 2) return;
  context.save();
  Object.assign(context, { fillStyle: "white", font: "bold 8px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  context.fillText(job.part, x, y + 0.5, 9);
  context.restore();
}

function drawScaleBar(context, pixelsPerMetre, width, height) {
  const length_m = Number((width / 8 / pixelsPerMetre).toPrecision(1));
  const right = 10 + length_m * pixelsPerMetre;
  strokeLines(context, [[[10, height - 10], [right, height - 10]]], MUTED_COLOUR, 1.5);
  drawOutlinedText(context, `${formatNumber(length_m)} m`, right + 5, height - 6, MUTED_COLOUR);
}

function drawNode(context, node, [x, y], radius) {
  const [isGround, isUser] = [node.index === GROUND_INDEX, node.index >= FIRST_USER_INDEX];
  if (node.beaconOpacity) {
    Object.assign(context, { strokeStyle: BEACON_COLOUR, lineWidth: 1, globalAlpha: node.beaconOpacity });
    context.beginPath();
    context.arc(x, y, radius * (4 - 1.5 * node.beaconOpacity), 0, 2 * Math.PI);
    context.stroke();
    context.globalAlpha = 1;
  }
  if (node.failure >= 0) {
    const dx = Math.max(radius, 3);
    strokeLines(context, [-dx, dx].map((dy) => [[x - dx, y - dy], [x + dx, y + dy]]), FAILURE_COLOUR, dx / 2);
  } else {
    Object.assign(context, { strokeStyle: TEXT_COLOUR, lineWidth: radius / 4 });
    context.fillStyle = node.computation?.model.colour ?? (isGround ? TEXT_COLOUR : isUser ? USER_COLOUR : "white");
    context.beginPath();
    if (isGround) for (const [dx, dy] of [[0, -8], [7, 5], [-7, 5]]) context.lineTo(x + dx, y + dy);
    else if (isUser) for (const [dx, dy] of [[0, -1], [1, 0], [0, 1], [-1, 0]]) context.lineTo(x + dx * radius, y + dy * radius);
    else if (node.index > GROUND_INDEX) context.rect(x - 4, y - 4, 8, 8);
    else context.arc(x, y, radius, 0, 2 * Math.PI);
    context.closePath();
    context.fill();
    context.stroke();
    drawPartIndex(context, node.computation, x, y);
    if (node.load) {
      context.lineWidth = Math.max(1.5, radius / 2);
      context.beginPath();
      context.arc(x, y, radius + (isGround ? 6 : 4), -Math.PI / 2, (2 * node.load - 0.5) * Math.PI);
      context.stroke();
    }
  }
}
