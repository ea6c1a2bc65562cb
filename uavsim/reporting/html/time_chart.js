// The chart above the time bar: latency by arrival, failures, and the window of the logged tensors.

function drawTimeChart(canvas, clock_s) {
  const { context, width, height } = resetCanvas(canvas);
  const { bin_width_s, end_s, mean_latency_s } = run.arrivals ?? { mean_latency_s: [] };
  const toX = (time_s) => (width * time_s) / run.end_s;
  const [top, maxLatency_s] = [16, Math.max(0, ...mean_latency_s)];

  const [windowLeft, windowRight] = run.work.window_s.map(toX);
  context.fillStyle = "#56b4e9";
  context.fillRect(windowLeft, top, windowRight - windowLeft, 3);
  context.fillStyle = "#7d8b9688";
  mean_latency_s.forEach((latency_s, bin) => {
    const [left, right] = [bin * bin_width_s, Math.min((bin + 1) * bin_width_s, end_s)].map(toX).map(Math.round);
    context.fillRect(left, height, right - left, (-(height - top - 14) * latency_s) / maxLatency_s);
  });
  const failureXs = [...new Set(run.outages.start_s.map(toX).map(Math.round))];
  strokeLines(context, failureXs.map((x) => [[x, top + 4], [x, top + 12]]), FAILURE_COLOUR, failureXs.length > 50 ? 1 : 2.5);
  strokeLines(context, [[[toX(clock_s), top], [toX(clock_s), height]]], TEXT_COLOUR, 1.5);
  context.fillStyle = MUTED_COLOUR;
  if (maxLatency_s) context.fillText(`Mean latency by arrival, up to ${formatDuration(maxLatency_s)}`, 0, 11);
}
