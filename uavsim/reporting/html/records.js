// The rows of the mission's record table (records.py), and the steps of each row's timeline.

const TIME_TOLERANCE_S = 2.5e-7; // the times in the data have 7 decimals
const [records, OUTCOME_LOST, OUTCOME_CANCELLED] = [run.records, 1, 2];
const recordRows = new Map(records?.ids.map((id, row) => [id, row]));
const workRowsByRecord = Map.groupBy(run.work.record.keys(), (row) => run.work.record[row]);
const lossRowsByRecord = Map.groupBy(run.losses.record.keys(), (row) => run.losses.record[row]);
const batchesByRecord = Map.groupBy(records?.batches ?? [], (batch) => batch.record);

const formatRecordLabel = (id) => `${records.noun} ${id}`;

/** Return the record `id`, or undefined if the page omits it. `cells` has its non-empty values by column name. */
function getRecord(id) {
  const row = recordRows.get(id);
  if (row === undefined) return undefined;
  const entries = records.columns.map(({ name, values, labels }) => [name, labels ? labels[values[row]] : values[row]]);
  const cells = Object.fromEntries(entries.filter(([, value]) => value != null));
  const [start_s, duration_s] = [cells[records.start_column], cells[records.duration_column]];
  const isDelivered = duration_s !== undefined;
  const end_s = isDelivered ? start_s + duration_s : cells.status === "unfinished" ? run.end_s : cells.abandoned_s;
  return { id, cells, start_s, end_s, duration_s, isDelivered, source: records.sources[row] ?? -1 };
}

/** Return the rows of the record `id` in `rowsByRecord`, and those that end within its `batches`. */
function listRecordRows(id, batches, rowsByRecord, endTimes_s) {
  const sharedRows = batches.flatMap(({ tag, start_s, end_s }) =>
    (rowsByRecord.get(tag) ?? []).filter((row) => start_s < endTimes_s[row] && endTimes_s[row] <= end_s),
  );
  return [...(rowsByRecord.get(id) ?? []), ...sharedRows].sort((a, b) => a - b);
}

/** Return the logged computation or hop in `row` of the work table. */
function buildWorkStep(row) {
  const { start_s, end_s, ready_s, node, peer, part, outcome } = run.work;
  const step = { start_s: start_s[row], end_s: end_s[row], ready_s: ready_s?.[row], node: node[row], peer: peer[row], part: part?.[row] };
  const [isHop, label] = [step.peer >= 0, formatNodeLabel(step.node)];
  const text = isHop ? `Sending from ${label} to ${formatNodeLabel(step.peer)}` : `Computing on ${label}`;
  const suffix = { [OUTCOME_LOST]: " (lost)", [OUTCOME_CANCELLED]: " (cancelled)" }[outcome[row]];
  return { ...step, isHop, kind: suffix ? "lost" : isHop ? "transfer" : "compute", text: text + (suffix ?? "") };
}

/** Return the queue before each of `workSteps`. A frame that replaces another inherits its earlier `ready_s`. */
function buildQueueSteps(record, workSteps, isBranched) {
  const steps = workSteps
    .map((step, index) => {
      const earliest_s = index && !isBranched ? workSteps[index - 1].end_s : record.start_s;
      return { ...step, kind: "queue", start_s: Math.max(step.ready_s, earliest_s), end_s: step.start_s };
    })
    .filter((step) => step.end_s - step.start_s > TIME_TOLERANCE_S);
  // The log does not separate the time without a route from the radio's queue, but `queue_s` excludes it.
  const hasRoutes = isBranched ? !(record.cells.wait_s > 0) : sumDurations(steps) <= record.cells.queue_s + 1e-5;
  for (const step of steps) {
    step.text = `Queued for the ${step.isHop ? "radio" : "processor"} of ${formatNodeLabel(step.node)}`;
    if (step.isHop && !hasRoutes) step.text += ", or without a route";
  }
  return steps;
}

const sumDurations = (steps) => steps.reduce((sum_s, step) => sum_s + step.end_s - step.start_s, 0);

/** Return the instants at which a failure interrupted `record`. */
function buildLossSteps(record, batches) {
  return listRecordRows(record.id, batches, lossRowsByRecord, run.losses.time_s).map((row) => {
    const [failure, time_s] = [run.losses.failure[row], run.losses.time_s[row]];
    const node = run.outages.node[failure];
    return { kind: "failure", start_s: time_s, end_s: time_s, node, failure, text: `Interrupted, as ${formatNodeLabel(node)} is down` };
  });
}

/** Return the timeline of `record`: its steps, sorted by start time. They cover its lifetime.
 * With `collapsesBatches`, each interval in another record's batch is one step, which is much faster. */
function buildSteps(record, { collapsesBatches = false } = {}) {
  const batches = batchesByRecord.get(record.id) ?? [];
  const isExtended = records.extended_ids.includes(record.id) && !records.batch_table;
  const window_s = isExtended ? run.log_window_s : run.work.window_s;
  const workSteps = listRecordRows(record.id, collapsesBatches ? [] : batches, workRowsByRecord, run.work.end_s).map(buildWorkStep);
  const batchSteps = collapsesBatches ? batches.map((batch) => ({ ...batch, kind: "batch", node: record.source })) : [];
  const isBranched = workSteps.some((step) => step.part >= 0);
  const steps = sortSteps([...buildLossSteps(record, batches), ...buildQueueSteps(record, workSteps, isBranched), ...workSteps, ...batchSteps]);
  const timeline = sortSteps([...steps, ...buildGapSteps(record, steps, window_s, isBranched)]);
  if (record.cells.restarts && !isBranched) markRestarts(timeline);
  return timeline;
}

/** Prefix the text of the first step that follows the detection of each failure on a single path. */
function markRestarts(steps) {
  steps.forEach((step, index) => {
    const { failure, end_s } = steps[index - 1] ?? {};
    const followsDetection = end_s + TIME_TOLERANCE_S >= run.outages.start_s[failure] + run.detection_s;
    if (followsDetection && step.failure === undefined && step.kind !== "unlogged") step.text = `Restart: ${step.text}`;
  });
}

const sortSteps = (steps) => steps.sort((a, b) => a.start_s - b.start_s || a.end_s - b.end_s);
