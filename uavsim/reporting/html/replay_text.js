// The text around the map: the node table, the status, the tooltip and the selection.

const MAX_LISTED_NODE_COUNT = 20;
const HOVER_RADIUS_PX = 16;

function formatActivity({ failure, computation, computationCount, outgoingHop, incomingHop }) {
  if (failure >= 0) return `down: failure ${failure + 1}, ${formatCause(failure)}`;
  const formatPart = ({ part }) => (part >= 0 ? ` part ${part}` : "");
  const subject = computation?.recordId >= 0 ? ` ${formatRecordLabel(computation.recordId)}${formatPart(computation)}, ${computation.model.name}` : "";
  const activities = [
    computation && (computationCount > 1 ? `computing ${computationCount} jobs` : `computing${subject}`),
    outgoingHop && `sending${formatPart(outgoingHop)} to ${formatNodeLabel(outgoingHop.target.index)}`,
    incomingHop && `receiving${formatPart(incomingHop)} from ${formatNodeLabel(incomingHop.source.index)}`,
  ];
  return activities.filter(Boolean).join("; ");
}

function formatQueues({ queues }) {
  const entries = Object.entries(queues).filter(([, count]) => count);
  return entries.map(([name, count]) => `${formatNumber(count)}\u00a0${name}`).join(", ");
}

/** List all nodes in index order or, if there are more than MAX_LISTED_NODE_COUNT, the selected and the busiest. */
function renderNodeTable({ nodes, hasWork }) {
  function getPriority({ index, queuedCount, load, computation, outgoingHop, incomingHop, failure }) {
    const tieBreaker = computation || outgoingHop || incomingHop ? 1e-3 : failure >= 0 ? 1e-4 : 0;
    return (player.selection?.nodes?.includes(index) ? 1e9 : 0) + queuedCount + load + tieBreaker;
  }
  const sortedNodes = nodes.length > MAX_LISTED_NODE_COUNT ? nodes.toSorted((a, b) => getPriority(b) - getPriority(a)) : nodes;
  const rows = sortedNodes.slice(0, MAX_LISTED_NODE_COUNT).map((node) => {
    const load = `${Math.round(100 * node.load)}%`;
    const row = createRow(formatNodeLabel(node.index), hasWork ? load : "", formatQueues(node), formatActivity(node));
    row.style.setProperty("--load", load);
    row.classList.toggle("down", node.failure >= 0);
    return row;
  });
  view.nodes.replaceChildren(...rows);
}

function renderStatus({ nodes, hops, links, hasWork, hasLinks, hasOutages }) {
  const countItems = (items, getCount) => formatNumber(items.reduce((sum, item) => sum + getCount(item), 0));
  const workTexts = [
    `Computing: ${countItems(nodes, (node) => node.computationCount > 0)}.`,
    `Queued or waiting: ${countItems(nodes, (node) => node.queuedCount)}.`,
    `Tensors in flight: ${countItems(hops, (hop) => Boolean(hop.isActive))}.`,
  ];
  const texts = [
    ...(hasWork ? workTexts : ["No tensors or load are logged at this time."]),
    hasLinks ? `Links drawn: ${formatNumber(links.length)}.` : "No links are logged at this time.",
    hasOutages ? `Down: ${countItems(nodes, (node) => node.failure >= 0)}.` : "No failures are logged at this time.",
    nodes.length > MAX_LISTED_NODE_COUNT ? `Listed: ${MAX_LISTED_NODE_COUNT} of ${formatNumber(nodes.length)} nodes${hasWork ? ", busiest first" : ""}.` : "",
  ];
  view.status.replaceChildren(...texts.map((text) => createElement("span", {}, text)));
}

function formatArrivals(time_s) {
  if (!run.arrivals) return "";
  const { bin_width_s, end_s, request_counts, delivered_counts, mean_latency_s } = run.arrivals;
  const bin = Math.floor((time_s + 1e-9) / bin_width_s);
  if (time_s >= end_s || bin >= request_counts.length) return "Arrivals have ended.";
  const interval = `${formatNumber(bin * bin_width_s)} to ${formatTime(Math.min((bin + 1) * bin_width_s, end_s))}`;
  const latency = delivered_counts[bin] ? `, in ${formatDuration(mean_latency_s[bin])} on average` : "";
  return `Arrivals from ${interval}: ${formatNumber(request_counts[bin])}. Delivered: ${formatNumber(delivered_counts[bin])}${latency}.`;
}

/** Describe the node that is nearest to the pointer, if one is within HOVER_RADIUS_PX. */
function renderTooltip({ nodes, hasWork }) {
  const [{ toPixel }, [x, y] = [NaN, NaN]] = [getProjection(), player.hoverPixel];
  const distances = nodes.map((node) => toPixel(node.position)).map(([nodeX, nodeY]) => Math.hypot(nodeX - x, nodeY - y));
  const index = distances.reduce((nearest, distance, index) => (distance < distances[nearest] ? index : nearest), 0);
  view.tooltip.hidden = !(distances[index] <= HOVER_RADIUS_PX);
  if (view.tooltip.hidden) return;
  const node = nodes[index];
  const position_m = node.position.map((steps, axis) => formatNumber(Math.round(run.map.origin_m[axis] + steps * run.map.grid_step_m) + 0));
  const details = node.failure >= 0
    ? [[formatDowntime(node.failure)], ["Lost: ", ...describeLosses(node.failure)]]
    : hasWork ? [[`Load: ${Math.round(100 * node.load)}%. Queued: ${formatQueues(node) || "none"}`]] : [];
  const lines = [[createElement("b", {}, formatNodeLabel(index)), ` at (${position_m.join("; ")}) m`], [capitalise(formatActivity(node))], ...details];
  view.tooltip.replaceChildren(...lines.map((line) => createElement("div", {}, ...line)));
  const [width, height] = getMapSizePx();
  view.tooltip.style.left = `${clamp(x + 12, 0, width - view.tooltip.offsetWidth)}px`;
  view.tooltip.style.top = `${y > height / 2 ? y - 16 - view.tooltip.offsetHeight : y + 16}px`;
}

function renderSelection() {
  const { record, failure, error } = player.selection ?? {};
  view.selection.hidden = !player.selection;
  if (record) view.selectionText.replaceChildren(createRecordLink(record.id, capitalise(formatRecordLabel(record.id))), ": ");
  else if (error) view.selectionText.replaceChildren(error);
  else if (failure >= 0) {
    const text = `Failure ${failure + 1}: ${formatNodeLabel(run.outages.node[failure])}, ${formatCause(failure)}, down from ${formatDowntime(failure)}. Lost: `;
    view.selectionText.replaceChildren(text, ...describeLosses(failure));
  }
}

function formatSelectedStep(time_s) {
  const record = player.selection?.record;
  if (!record) return "";
  const steps = record.steps.filter((step) => step.start_s <= time_s + TIME_TOLERANCE_S && time_s + TIME_TOLERANCE_S < step.end_s);
  if (!steps.length) return time_s < record.start_s ? "It has not arrived." : "It has ended.";
  return formatStep(steps[0]) + (steps.length > 1 ? `, and ${formatCount(steps.length - 1, "other step")}.` : ".");
}
