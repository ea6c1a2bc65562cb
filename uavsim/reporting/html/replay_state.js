// The state of the swarm at a given time, computed from the data of replay.py.
// Nodes are indexed in the order UAVs, ground station, sensors, users.

const run = JSON.parse(document.getElementById("replay-data").textContent);
const [GROUND_INDEX, FIRST_USER_INDEX] = [run.map.ground_index, run.map.first_user_index];

function formatNodeLabel(index) {
  if (index >= FIRST_USER_INDEX) return `User ${index - FIRST_USER_INDEX}`;
  return index < GROUND_INDEX ? `UAV ${index}` : index > GROUND_INDEX ? `Sensor ${index - GROUND_INDEX - 1}` : "Ground";
}

/** Return whether the table's window contains `time_s`. A window that reaches the end of the run includes its end. */
function isInWindow({ window_s: [start_s, end_s] }, time_s) {
  return start_s < end_s && start_s <= time_s && (time_s < end_s || end_s >= run.end_s - 1e-6);
}

/** Yield the indices of the rows of `table` that start by `end_s` and end after `start_s`. */
function* findOverlappingRows(table, start_s, end_s) {
  for (let row = 0; table.start_s[row] <= end_s; row++) {
    if (table.end_s[row] > start_s) yield row;
  }
}

function interpolatePositions(time_s) {
  const times_s = run.map.frame_times_s;
  const previous = times_s.findLastIndex((frameTime_s) => frameTime_s <= time_s);
  const next = Math.min(previous + 1, times_s.length - 1);
  const weight = next > previous ? (time_s - times_s[previous]) / (times_s[next] - times_s[previous]) : 0;
  const interpolateAxis = (track, axis) => track[2 * previous + axis] * (1 - weight) + track[2 * next + axis] * weight;
  return run.map.tracks.map((track) => (track.length === 2 ? track : [interpolateAxis(track, 0), interpolateAxis(track, 1)]));
}

/** Count the jobs in each node's queues at `time_s`, and the records that wait there outside those. */
function countQueues(nodes, time_s) {
  const { ready_s = [], start_s, node, peer } = run.work;
  function addJob(index, queueName) {
    nodes[index].queues[queueName]++;
    nodes[index].queuedCount++;
  }
  ready_s.forEach((jobReady_s, row) => jobReady_s <= time_s && time_s < start_s[row] && addJob(node[row], peer[row] < 0 ? "processor" : "radio"));
  for (const step of waitSteps) if (step.start_s <= time_s && time_s < step.end_s) addJob(step.node, "waiting");
}

/** Return the state at `clock_s`. Hops can be shorter than a frame, so those of the last `fadeOut_s` are included. */
function computeState(clock_s, fadeOut_s) {
  const time_s = Math.min(clock_s, Math.max(0, run.end_s - 1e-6)); // all logged intervals end by run.end_s
  const { work, links, outages, beacons } = run;
  const nodes = interpolatePositions(time_s).map((position, index) => ({
    index, position, load: 0, computationCount: 0, queuedCount: 0, queues: { processor: 0, radio: 0, waiting: 0 },
  }));
  const [hasWork, hasLinks, hasOutages] = [work, links, outages].map((table) => isInWindow(table, time_s));
  const state = { nodes, hops: [], branches: [], links: [], hasWork, hasLinks, hasOutages };

  if (hasOutages) for (const row of findOverlappingRows(outages, time_s, time_s)) nodes[outages.node[row]].failure = row;
  if (hasLinks) {
    for (const row of findOverlappingRows(links, time_s, time_s)) {
      state.links.push({ source: nodes[links.node[row]], target: nodes[links.peer[row]], isRoute: links.to_ground[row] > 0 });
    }
  }
  for (const row of findOverlappingRows(beacons, time_s - fadeOut_s, time_s)) {
    nodes[beacons.node[row]].beaconOpacity = Math.min(1, 1 - (time_s - beacons.end_s[row]) / fadeOut_s);
  }
  if (!hasWork) return state;

  countQueues(nodes, time_s);
  const loadStart_s = Math.max(work.window_s[0], time_s - run.epoch_s);
  for (const row of findOverlappingRows(work, Math.min(loadStart_s, time_s - fadeOut_s), time_s)) {
    const [start_s, end_s, source, target] = [work.start_s[row], work.end_s[row], nodes[work.node[row]], nodes[work.peer[row]]];
    const job = { source, target, recordId: work.record[row], model: run.models[work.model[row]], part: work.part?.[row] };
    if (!target) {
      const busy_s = Math.min(end_s, time_s) - Math.max(start_s, loadStart_s);
      if (busy_s > 0 && work.holds_core[row]) source.load += busy_s / (time_s - loadStart_s) / run.core_counts[source.index];
      if (end_s > time_s && job.part >= 0) state.branches.push(job);
      if (end_s > time_s) Object.assign(source, { computation: job, computationCount: source.computationCount + 1 });
    } else if (end_s > time_s) {
      source.outgoingHop = target.incomingHop = job;
      state.hops.push({ ...job, isActive: true, progress: (time_s - start_s) / (end_s - start_s), opacity: 1 });
    } else if (end_s > time_s - fadeOut_s) {
      state.hops.push({ ...job, opacity: 0.5 * (1 - (time_s - end_s) / fadeOut_s) });
    }
  }
  return state;
}
