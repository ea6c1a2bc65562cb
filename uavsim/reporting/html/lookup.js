// The lookup of a record: the lists, and the values and timeline of the selected record.

const LATENCY_COMPONENTS = { wait_s: "waiting", queue_s: "in queues", compute_s: "computing", transfer_s: "in transfer", lost_s: "lost" };

function formatCell(name, value) {
  if (typeof value !== "number") return value ?? "";
  if (!name.endsWith("_s") || name.endsWith("_per_s")) return String(value);
  return /(^|_)(arrival|time|abandoned|deadline)_s$/.test(name) ? formatTime(value) : formatDuration(value);
}

const createRecordLink = (id, text = formatRecordLabel(id)) => createLink({ [records.noun]: id }, text);

function renderRecordList() {
  const { ids, column, row_count } = records.lists[view.recordList.selectedIndex];
  view.recordListColumn.textContent = column;
  view.recordListNote.textContent = !row_count ? "There are none." : ids.length < row_count ? `The first ${formatNumber(ids.length)} of ${formatNumber(row_count)}.` : "";
  renderPagedRows(view.recordListRows, ids, (id) => {
    const { cells } = getRecord(id);
    return createRow(createRecordLink(id, String(id)), cells.status ?? "", formatCell(column, cells[column]));
  });
}

function formatOutcome({ cells, start_s, end_s, duration_s, isDelivered, source }) {
  const arrival = `Arrived at ${formatTime(start_s)}${source >= 0 ? ` on ${formatNodeLabel(source)}` : ""}.`;
  const status = capitalise(cells.status ?? (isDelivered ? "delivered" : "not delivered")) + (cells.reason ? ` (${cells.reason})` : "");
  const time = isDelivered ? ` after ${formatDuration(duration_s)}` : end_s === undefined ? "" : ` at ${formatTime(end_s)}`;
  return `${arrival} ${status}${time}${cells.restarts ? `, with ${formatCount(cells.restarts, "restart")}` : ""}.`;
}

function renderComponents({ cells }) {
  const components = Object.entries(LATENCY_COMPONENTS).filter(([name]) => cells[name] > 0);
  const createSwatch = (name, properties) => createElement("i", { className: name.slice(0, -2), ...properties });
  view.componentBar.replaceChildren(...components.map(([name]) => createSwatch(name, { style: `flex: ${1e7 * cells[name]}` })));
  view.components.replaceChildren(
    ...components.map(([name, label]) => createElement("li", {}, createSwatch(name), `${formatDuration(cells[name])} ${label}`)),
  );
}

/** Draw one lane for each node, with its processor above its radio. */
function renderLanes(record, steps) {
  const span_s = steps.reduce((end_s, step) => Math.max(end_s, step.end_s), record.start_s) - record.start_s;
  const toPercent = (duration_s) => `${(100 * duration_s) / (span_s || 1)}%`;
  const lanes = [...Map.groupBy(steps, (step) => step.node)].flatMap(([node, laneSteps]) => {
    const lane = createElement("div", { className: "lane" });
    for (const step of laneSteps) {
      const bar = lane.appendChild(createStepLink(record, step));
      const row = step.isHop === undefined ? "" : step.isHop ? "radio" : "processor";
      Object.assign(bar, { className: `${step.kind} ${row}`, tabIndex: -1 });
      bar.title = `${formatStep(step)}: ${formatDuration(step.end_s - step.start_s)}`;
      Object.assign(bar.style, { left: toPercent(step.start_s - record.start_s), width: toPercent(step.end_s - step.start_s) });
    }
    return [createElement("span", {}, node >= 0 ? formatNodeLabel(node) : ""), lane];
  });
  const ticks = [0, 0.5, 1].map((fraction) => createElement("span", {}, `+${formatDuration(fraction * span_s)}`));
  view.lanes.replaceChildren(...lanes, ...(span_s ? [createElement("span"), createElement("div", { className: "axis" }, ...ticks)] : []));
}

const formatStep = ({ part, text }) => (part >= 0 ? `Part ${part}: ${text}` : text);
const createStepLink = (record, step, ...children) => createLink({ [records.noun]: record.id, t: step.start_s }, ...children);

function createStepRow(record, step) {
  const failureLink = step.failure >= 0 ? [" (", createFailureLink(step.failure), ")"] : [];
  return createRow(
    createStepLink(record, step, `+${formatDuration(Math.max(0, step.start_s - record.start_s))}`),
    step.kind === "failure" ? "" : formatDuration(step.end_s - step.start_s),
    [createElement("i", { className: step.kind }), formatStep(step), ...failureLink],
  );
}

/** Return why `record` has steps that are not shown, and the options with which a new run shows them. */
function formatOmissionNote({ start_s, end_s = start_s }) {
  const [logStart_s, logEnd_s] = run.log_window_s;
  const isInLog = start_s >= logStart_s && end_s <= logEnd_s + TIME_TOLERANCE_S;
  const reason = isInLog ? "This page omits some of its steps, to limit its size." : "Some of its steps are outside the window of activity.csv.";
  const needsMoreRows = logEnd_s < run.end_s && end_s - start_s > logEnd_s - logStart_s;
  const hint = needsMoreRows ? " and a higher output.max_rows" : "";
  return `${reason} To see them, run the scenario with --set output.start=${Math.floor(start_s * 1e3) / 1e3}${hint}`;
}

function formatTimelineNote(record, steps) {
  if (steps.some((step) => step.kind === "unlogged")) return formatOmissionNote(record);
  if (batchesByRecord.has(record.id)) return `It shares some steps with other ${records.name}, in a batch.`;
  return steps.some((step) => step.part >= 0) ? "Its parts run in parallel. The totals above are those of the critical path." : "";
}

function formatMissingRecord(text) {
  const { noun, name, row_count, ids } = records;
  if (/^\d+$/.test(text) && Number(text) < row_count) {
    return `To limit its size, this page has ${formatNumber(ids.length)} of ${formatNumber(row_count)} rows. See ${name}.csv for ${noun} ${text}.`;
  }
  return `There is no ${noun} "${text}". ${row_count ? `The ids are 0 to ${row_count - 1}.` : `${name}.csv is empty.`}`;
}

/** Show the record whose id is `text`, and return it with its `steps`. Return undefined if there is none. */
function showRecord(text) {
  const record = /^\d+$/.test(text) ? getRecord(Number(text)) : undefined;
  view.recordId.value = text;
  view.record.hidden = !record;
  view.recordError.textContent = record ? "" : formatMissingRecord(text);
  if (!record) return undefined;
  const steps = buildSteps(record);
  view.recordTitle.textContent = capitalise(formatRecordLabel(record.id)) + (record.cells.model ? `, ${record.cells.model}` : "");
  view.recordOutcome.replaceChildren(formatOutcome(record), " ", createStepLink(record, record, "Show in the replay"));
  view.recordNote.textContent = formatTimelineNote(record, steps);
  view.recordCells.replaceChildren(
    ...Object.entries(record.cells).map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, formatCell(name, value))),
    ),
  );
  renderComponents(record);
  renderLanes(record, steps);
  renderPagedRows(view.steps, steps, (step) => createStepRow(record, step));
  return { ...record, steps };
}

if (view.lookup) {
  for (const { title } of records.lists) view.recordList.add(new Option(title));
  view.recordList.addEventListener("change", renderRecordList);
  view.recordForm.addEventListener("submit", (event) => {
    event.preventDefault();
    navigateTo(new URLSearchParams({ [records.noun]: view.recordId.value.replace(/[\s,#]/g, "") }));
  });
  renderRecordList();
}
