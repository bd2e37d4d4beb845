// The page of `tune`: what each candidate gains in speed or size, against its error.

const VERDICTS = { chosen: colour(2), original: colour(1), within: colour(0), "too close": colour(5), "not kept": colour(4), differs: colour(3), over: colour(-1) };

const times = (speedup) => (speedup === null ? "" : `${speedup.toFixed(2)}\u00d7`);
const error = (distance) => (distance === null ? "" : distance < 1e-3 && distance ? distance.toExponential(1) : `${Number(distance.toPrecision(2))}`);

// `merit` is higher for the better candidate.
const GOALS = {
  speed: { key: "speedup", merit: (c) => c.speedup, title: "Speed", axis: "speed over the original's", best: "fastest", show: (ratio) => `${Number(ratio.toPrecision(3))}\u00d7` },
  size: { key: "bytes", merit: (c) => -c.bytes, title: "Size", axis: "size of the file", best: "smallest", show: size },
};
const goal = GOALS[data.goal] ?? GOALS.speed;
const isChosen = (c) => c.verdict === "chosen";
const points = data.candidates.filter((c) => c[goal.key] && c.error !== null && !c.failure);

function describe({ verdict, engine, threads, form, layers, speedup, error: distance, isHeldOut, bytes }) {
  const samples = isHeldOut ? "held-out" : "fitted";
  return `${engine}, threads: ${threads} (${verdict})\n${form}; layers ${layers}\n${times(speedup)}, error ${error(distance)} on the ${samples} samples, ${size(bytes)}`;
}

function frontPlot() {
  const floor = data.rounding / 100; // smaller errors are drawn here, as a log scale has no 0
  for (const point of points) point.at = Math.max(point.error, floor);
  const front = [];
  for (const point of points.toSorted((a, b) => a.at - b.at || goal.merit(b) - goal.merit(a))) {
    if (!front.length || goal.merit(point) > goal.merit(front.at(-1))) front.push(point);
  }
  const limit = Math.max(data.limit, floor);
  const across = logAxis(floor, 1.5 * Math.max(most(points, (p) => p.at), limit), (tick) => (tick < 0.001 ? tick.toExponential(0) : `${tick}`));
  const up = linearAxis(1.25 * Math.max(most(points, (p) => p[goal.key]), 1), goal.show);
  return plot(across, up, ["error", goal.axis], (axes) => {
    const { x, y } = axes;
    const stairs = front.flatMap((p, at) => [[x(p.at), y(p[goal.key])], [x(front[at + 1]?.at ?? p.at), y(p[goal.key])]]);
    const isMarked = (p) => ["chosen", "original"].includes(p.verdict);
    return [
      polyline(stairs),
      ...marker(axes, limit, `allowed: ${error(data.limit)}`),
      ...points.toSorted((a, b) => isMarked(a) - isMarked(b))
        .map((p) => dot(x(p.at), y(p[goal.key]), isMarked(p) ? 8 : 5, VERDICTS[p.verdict], () => describe(p))),
      ...points.filter(isChosen).flatMap((p) => ringed(axes, x(p.at), y(p[goal.key]), `chosen: ${goal.show(p[goal.key])}`)),
    ];
  });
}

const isMeasured = (c) => Boolean(c[goal.key]);
const bestFirst = data.candidates.toSorted((a, b) => isChosen(b) - isChosen(a) || isMeasured(b) - isMeasured(a) || goal.merit(b) - goal.merit(a));
const candidateTable = table("candidates", bestFirst, [
  { label: "Engine", key: "engine", under: "failure" },
  { label: "Verdict", key: "verdict" },
  { label: "Graph", key: "form" },
  { label: "Layers", key: "layers" },
  { label: "Threads", key: "threads", show: whole },
  { label: "Speed", key: "speedup", show: times },
  { label: "Error", key: "error", show: error },
  { label: "File", key: "bytes", show: (bytes) => (bytes === null ? "" : size(bytes)) },
], { isHighlighted: isChosen });

main.append(
  soft(data.subtitle),
  el("section", { id: "verdict" }, facts(data.facts)),
  ...data.notes.map(note),
  section("front", `${goal.title} against error`, `The line follows the ${goal.best} candidate at each error. Errors that are only rounding stand at the left edge. A candidate is too close if other inputs may take it over the limit.`,
    frontPlot(), legend(Object.entries(VERDICTS).filter(([verdict]) => points.some((p) => p.verdict === verdict)))),
  section("candidates", "Candidates", `Every way to run the model that was tried: the choice, and then the ${goal.best} first.`, candidateTable.element));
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
if (data.usage.length) main.append(section("usage", "Running it", "These lines need no tensorplan.", code(data.usage.join("\n"))));
