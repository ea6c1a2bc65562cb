// The list of failures. A failure's number is its index in the outage table plus 1.

const MAX_NAMED_LOSS_COUNT = 20;
const lossRowsByFailure = Map.groupBy(run.losses.failure.keys(), (row) => run.losses.failure[row]);

const createFailureLink = (failure, text = `failure ${failure + 1}`) => createLink({ failure: failure + 1 }, text);
const formatCause = (failure) => run.causes[run.outages.cause[failure]];

function formatDowntime(failure) {
  const [start_s, end_s] = [run.outages.start_s[failure], run.outages.end_s[failure]];
  return `${formatTime(start_s)} to ${end_s >= run.end_s - 1e-6 ? "the end" : formatTime(end_s)}`;
}

/** Return text and links that describe what `failure` lost. */
function describeLosses(failure) {
  const [count, lost_s] = [run.outages.loss_count[failure], run.outages.lost_s[failure]];
  if (!count) return [run.has_losses ? "nothing" : "not recorded"];
  const ids = [...new Set(lossRowsByFailure.get(failure)?.map((row) => run.losses.record[row]))].filter((id) => id >= 0);
  const links = ids.slice(0, MAX_NAMED_LOSS_COUNT).flatMap((id, index) => {
    const status = getRecord(id)?.cells.status;
    return [index ? ", " : ": ", createRecordLink(id, String(id)), status ? ` (${status})` : ""];
  });
  const work = lost_s ? `, ${formatDuration(lost_s)} of work` : "";
  return [formatCount(count, ids.length === count ? records.noun : "job") + work, ...links, ids.length > MAX_NAMED_LOSS_COUNT ? `, and ${formatNumber(ids.length - MAX_NAMED_LOSS_COUNT)} more` : ""];
}

function renderFailureList() {
  const failures = [...run.outages.node.keys()].filter((failure) => !view.hasLosses?.checked || run.outages.loss_count[failure]);
  renderPagedRows(view.failureRows, failures, (failure) => {
    const link = createFailureLink(failure, `#${failure + 1} ${formatNodeLabel(run.outages.node[failure])}`);
    return createRow(link, formatDowntime(failure), formatCause(failure), describeLosses(failure));
  });
}

if (view.failures) {
  view.hasLosses?.addEventListener("change", renderFailureList);
  renderFailureList();
}
