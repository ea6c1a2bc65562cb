// The gaps of a timeline, in which no job of the record is logged, and their causes.

/** Return the intervals of the record's lifetime that `steps` do not cover, each with the steps around it. */
function findGaps(record, steps) {
  const gaps = [];
  let [time_s, previous] = [record.start_s, undefined];
  for (const next of [...steps, undefined]) {
    const end_s = next?.start_s ?? record.end_s;
    if (end_s - time_s > TIME_TOLERANCE_S) gaps.push({ start_s: time_s, end_s, previous, next });
    if (next?.end_s >= time_s) [time_s, previous] = [next.end_s, next];
  }
  return gaps;
}

/** Return the node at which the record's data waits during `gap`, or -1 if that is unknown. */
function findWaitingNode(record, { previous, next, start_s }, window_s) {
  if (next) return next.node;
  if (!previous) return start_s >= window_s[0] ? record.source : -1;
  return previous.kind === "transfer" ? previous.peer : previous.kind === "failure" ? -1 : previous.node;
}

function formatWait(record, { next }, hasHiddenLoad) {
  const wasNeverPlaced = !record.isDelivered && !("planned_s" in record.cells) && records.columns.some(({ name }) => name === "planned_s");
  const endsUnlogged = next ? next.kind === "failure" : !record.isDelivered;
  if (!run.work.ready_s || (endsUnlogged && !wasNeverPlaced)) return "Waiting or queued";
  return `Waiting ${records.wait_cause}${hasHiddenLoad ? ", or for weights" : ""}`;
}

/** Return steps for the gaps between `steps`. The log covers `window_s`. */
function buildGapSteps(record, steps, window_s, isBranched) {
  const { load_s = 0, restarts = 0 } = record.cells;
  const isFullyLogged = record.start_s >= window_s[0] && (record.end_s ?? record.start_s) <= window_s[1] + TIME_TOLERANCE_S;
  // The totals of a record locate a load only on a single path, which is logged in full.
  const canLocateLoad = run.work.ready_s && isFullyLogged && !isBranched && !restarts;
  const [losses, gapSteps] = [steps.filter((step) => step.kind === "failure"), []];
  let remainingLoad_s = canLocateLoad ? load_s : 0;
  for (const gap of findGaps(record, steps).reverse()) {
    const [{ previous, next }, node] = [gap, findWaitingNode(record, gap, window_s)];
    let time_s = gap.start_s;
    function addStep(until_s, kind, text, properties) {
      const end_s = Math.min(until_s, gap.end_s);
      if (end_s - time_s <= TIME_TOLERANCE_S) return;
      gapSteps.push({ start_s: time_s, end_s, kind, text, node, ...properties });
      time_s = end_s;
    }

    addStep(window_s[0], "unlogged", "Not logged", { node: -1 });
    for (const { failure, node } of losses.filter((loss) => loss.start_s <= gap.start_s + TIME_TOLERANCE_S)) {
      const text = `Waiting for the detection of ${formatNodeLabel(node)}'s failure`;
      addStep(run.outages.start_s[failure] + run.detection_s, "lost", text, { failure, node });
    }
    if (previous?.kind === "transfer" && previous.peer === GROUND_INDEX) addStep(previous.end_s + run.ground_delay_s, "transfer", "In the ground station's delay");
    const gapLoad_s = next && !next.isHop ? Math.min(remainingLoad_s, gap.end_s - time_s) : 0;
    remainingLoad_s -= gapLoad_s;
    const isCutOff = gap.end_s > window_s[1] + TIME_TOLERANCE_S;
    const text = isCutOff ? "Waiting or queued" : formatWait(record, gap, load_s > 0 && !canLocateLoad);
    addStep(Math.min(gap.end_s - gapLoad_s, window_s[1]), "wait", text);
    if (gapLoad_s) addStep(gap.end_s, "wait", `Waiting for the weights to load on ${formatNodeLabel(node)}`);
    addStep(gap.end_s, "unlogged", "Not logged", { node: -1 });
  }
  return gapSteps;
}

/** The steps in which a record waits at a known node, outside a logged queue. */
const waitSteps = (records?.ids ?? [])
  .map(getRecord)
  .filter((record) => record.start_s < run.work.window_s[1] && !(record.end_s < run.work.window_s[0]))
  .flatMap((record) => buildSteps(record, { collapsesBatches: true }))
  .filter((step) => step.kind === "wait" && step.node >= 0);
