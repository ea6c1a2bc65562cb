// URL fragments, such as #request=12, #failure=3, #t=40.3 and #request=12&t=40.3.

function selectRecord(text) {
  const record = showRecord(text);
  player.selection = record && { record, nodes: [...new Set(record.steps.flatMap(({ node, peer }) => [node, peer]))].filter((node) => node >= 0) };
  return record?.start_s;
}

function selectFailure(text) {
  const failure = Number(text) - 1;
  const node = run.outages.node[failure];
  player.selection = node === undefined ? { error: `This page has no failure "${text}".` } : { failure, nodes: [node] };
  return run.outages.start_s[failure];
}

function applyFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const [recordText, failureText, timeText] = [view.lookup && records.noun, "failure", "t"].map((name) => parameters.get(name)?.trim());
  if ((recordText ?? failureText ?? timeText) === undefined) return;
  const start_s = recordText !== undefined ? selectRecord(recordText) : failureText !== undefined ? selectFailure(failureText) : undefined;
  const time_s = parseTime(timeText ?? "") ?? start_s ?? player.time_s;
  pausePlayback();
  if (start_s !== undefined) zoomToNodes(player.selection.nodes, time_s);
  renderSelection();
  renderFrame(time_s);
  const showsLookup = recordText !== undefined && (timeText === undefined || start_s === undefined);
  if (showsLookup) (view.record.hidden ? view.lookup : view.record).scrollIntoView({ block: "nearest" });
  else view.replay.scrollIntoView();
}

/** Apply `parameters`, even if they are the current fragment, and add them to the browser's history. */
function navigateTo(parameters) {
  if (location.hash === `#${parameters}`) applyFragment();
  else location.hash = parameters;
}

addEventListener("hashchange", applyFragment);
addEventListener("click", ({ target }) => target.closest?.("a")?.hash === location.hash && applyFragment());
// The lookup starts with the first record of the first list that has one.
const initialId = view.lookup && records.lists.find(({ ids }) => ids.length)?.ids[0];
if (initialId >= 0) showRecord(String(initialId));
renderFrame(player.time_s);
applyFragment();
