// The playback controls.

const SPEEDS = [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000];
const [FADE_OUT_S, KEY_STEP_S] = [0.3, 0.1]; // in wall time, at any speed
const SECONDS_BY_UNIT = { us: 1e-6, µs: 1e-6, ms: 1e-3, s: 1, min: 60, h: 3600, d: 86400 };

// `selection` is the record or failure of the URL fragment, with its `nodes`.
const player = { time_s: run.work.window_s[0] < run.end_s ? run.work.window_s[0] : 0, animationFrameId: null, selection: undefined, hoverPixel: undefined };

const getSpeed = () => Number(view.speed.value);
const hasModifier = (event) => event.altKey || event.ctrlKey || event.metaKey;

/** Return the seconds in `text`, such as "40.3", "500 ms" or "1:30", or undefined if it is no time. */
function parseTime(text) {
  const normalised = text.trim().toLowerCase().replace(/^(\d+),(?!\d{3}\b)/, "$1."); // a decimal comma, unless it may group digits
  const [, clockFields, number, unit] = normalised.match(/^((?:\d+:){0,2})((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(us|µs|ms|s|min|h|d)?$/) ?? [];
  if (!number || (clockFields && unit)) return undefined;
  return `${clockFields}${number}`.split(":").reduce((sum, field) => 60 * sum + Number(field), 0) * SECONDS_BY_UNIT[unit ?? "s"];
}

function renderFrame(time_s) {
  player.time_s = view.slider.value = time_s = clamp(time_s, 0, run.end_s);
  const state = computeState(time_s, FADE_OUT_S * getSpeed());
  drawMap(view.map, state, player.selection);
  drawTimeChart(view.timeChart, time_s);
  renderNodeTable(state);
  renderStatus(state);
  renderTooltip(state);
  view.selectedStep.textContent = formatSelectedStep(time_s);
  view.arrivals.textContent = formatArrivals(time_s);
  view.clock.textContent = view.slider.ariaValueText = `${time_s.toFixed(3)} s of ${formatNumber(run.end_s)} s`;
}

function setHoverPixel(pixel) {
  player.hoverPixel = pixel;
  renderTooltip(computeState(player.time_s, 0));
}

function pausePlayback() {
  cancelAnimationFrame(player.animationFrameId);
  player.animationFrameId = null;
  view.play.textContent = "Play";
}

function startPlayback() {
  if (player.time_s >= run.end_s) renderFrame(0);
  let previous_ms;
  function advanceFrame(now_ms) {
    const elapsed_s = Math.min((now_ms - (previous_ms ?? now_ms)) / 1000, 0.25); // capped, because hidden tabs receive no frames
    previous_ms = now_ms;
    renderFrame(player.time_s + elapsed_s * getSpeed());
    if (player.time_s < run.end_s) player.animationFrameId = requestAnimationFrame(advanceFrame);
    else pausePlayback();
  }
  player.animationFrameId = requestAnimationFrame(advanceFrame);
  view.play.textContent = "Pause";
}

const togglePlayback = () => (player.animationFrameId === null ? startPlayback() : pausePlayback());

function seekToTypedTime() {
  const [text, time_s] = [view.typedTime.value, parseTime(view.typedTime.value)];
  const isValid = time_s <= run.end_s + 1e-3;
  view.timeError.textContent = isValid || !text.trim() ? "" : `"${text}" is not a time from 0 to ${formatTime(run.end_s)}. Type, for example, 1.5, 200 ms or 1:30.`;
  if (!isValid) return;
  pausePlayback();
  renderFrame(time_s);
}

view.play.addEventListener("click", togglePlayback);
view.speed.addEventListener("change", () => renderFrame(player.time_s));
view.typedTime.addEventListener("change", seekToTypedTime);
view.typedTime.addEventListener("keydown", ({ key }) => key === "Enter" && seekToTypedTime());
view.slider.addEventListener("input", () => renderFrame(Number(view.slider.value)));
view.slider.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
  if (hasModifier(event) || !(direction || event.key === " ")) return;
  event.preventDefault();
  if (direction) renderFrame(player.time_s + direction * KEY_STEP_S * getSpeed());
  else togglePlayback();
});
view.timeChart.addEventListener("click", (event) => {
  renderFrame((run.end_s * event.offsetX) / view.timeChart.clientWidth);
  view.slider.focus();
});
view.clearSelection.addEventListener("click", () => {
  player.selection = undefined;
  renderSelection();
  renderFrame(player.time_s);
});
backgroundImage.addEventListener("load", () => renderFrame(player.time_s));
if (run.map.background) backgroundImage.src = run.map.background.url;
addEventListener("resize", () => renderFrame(player.time_s));

// At the initial speed, the median latency lasts about one second of wall time.
const initialSpeed = SPEEDS.findLast((speed) => speed <= 2 * (run.median_latency_s ?? 0.5)) ?? SPEEDS[0];
for (const speed of SPEEDS) view.speed.add(new Option(`${speed}×`, speed, false, speed === initialSpeed));
view.map.style.aspectRatio = clamp(run.map.size[0] / run.map.size[1], 1, 1.6);
