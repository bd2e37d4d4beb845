// The page of `tune`: what each candidate gains in speed, against its error.

const VERDICTS = { chosen: colour(2), original: colour(1), within: colour(0), "too close": colour(5), over: colour(-1) };

const times = (speedup) => (speedup === null ? "" : `${speedup.toFixed(2)}\u00d7`);
const error = (distance) => (distance === null ? "" : distance < 1e-3 && distance ? distance.toExponential(1) : `${Number(distance.toPrecision(2))}`);

function describe({ verdict, engine, threads, form, layers, speedup, error: distance, isHeldOut, bytes }) {
  const samples = isHeldOut ? "held-out" : "fitted";
  return `${engine}, threads: ${threads} (${verdict})\n${form}; layers ${layers}\n${times(speedup)}, error ${error(distance)} on the ${samples} samples, ${size(bytes)}`;
}

function frontPlot() {
  const floor = data.rounding / 100; // smaller errors are drawn here, as a log scale has no 0
  const points = data.candidates.filter((c) => c.speedup && c.error !== null).map((c) => ({ ...c, at: Math.max(c.error, floor) }));
  const front = [];
  for (const point of points.toSorted((a, b) => a.at - b.at || b.speedup - a.speedup)) {
    if (point.speedup > (front.at(-1)?.speedup ?? 0)) front.push(point);
  }
  const limit = Math.max(data.limit, floor);
  const across = logAxis(floor, 1.5 * Math.max(most(points, (p) => p.at), limit), (tick) => (tick < 0.001 ? tick.toExponential(0) : `${tick}`));
  const up = linearAxis(1.15 * Math.max(most(points, (p) => p.speedup), 1), (tick) => `${Number(tick.toPrecision(3))}\u00d7`);
  return plot(across, up, ["error", "speed over the original's"], (axes) => {
    const { x, y } = axes;
    const stairs = front.flatMap((p, at) => [[x(p.at), y(p.speedup)], [x(front[at + 1]?.at ?? p.at), y(p.speedup)]]);
    const isMarked = (p) => ["chosen", "original"].includes(p.verdict);
    return [
      polyline(stairs),
      ...marker(axes, limit, `allowed: ${error(data.limit)}`),
      ...points.toSorted((a, b) => isMarked(a) - isMarked(b))
        .map((p) => dot(x(p.at), y(p.speedup), isMarked(p) ? 8 : 5, VERDICTS[p.verdict], () => describe(p))),
    ];
  });
}

const candidateTable = table("candidates", data.candidates, [
  { label: "Engine", key: "engine", under: "failure" },
  { label: "Verdict", key: "verdict" },
  { label: "Graph", key: "form" },
  { label: "Layers", key: "layers" },
  { label: "Threads", key: "threads", show: whole },
  { label: "Speed", key: "speedup", show: times },
  { label: "Error", key: "error", show: error },
  { label: "File", key: "bytes", show: (bytes) => (bytes === null ? "" : size(bytes)) },
], { sortBy: "speedup" });

main.append(
  soft(data.subtitle),
  el("section", { id: "verdict" }, facts(data.facts)),
  ...data.notes.map(note),
  section("front", "Speed against error", "The line follows the fastest candidate at each error. Errors that are only rounding stand at the left edge. A candidate is too close if other inputs may take it over the limit.",
    frontPlot(), legend(Object.entries(VERDICTS))),
  section("candidates", "Candidates", "Every way to run the model that was tried.", candidateTable.element));
if (data.wideLayers.length) {
  main.append(section("wide", "Layers that stay wide", "The error is the least that narrowing that layer alone was measured to cause.",
    table("wide", data.wideLayers, [
      { label: "Layer", key: "name" },
      { label: "Op", key: "op" },
      { label: "Why", key: "reason" },
      { label: "Error", key: "error", show: error },
      { label: "Share of the original's time", key: "time_share", show: (share) => (share === null ? "" : percent(share)) },
    ], { pageRows: 10 }).element));
}
main.append(section("usage", "Running it", "These lines need no tensorplan.", el("pre", {}, data.usage.join("\n"))));
