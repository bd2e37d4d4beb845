// The page of `llm`: latency against throughput as the batch grows, and memory as the context does.

const PARTS = ["weights", "runtime", "activations", "cache"];
const [first] = data.cases;
const setup = ({ gpus, device }) => (gpus > 1 ? `${gpus} \u00d7 ${device}` : device);
const series = data.byBatch.filter((cases) => cases.length).slice(0, COLOURS);

function throughputPlot() {
  const points = series.flat();
  const describe = (c) => `Batch of ${whole(c.batch)} on ${setup(c)}: ${count(c.tokens_per_s)} tokens/s, ${size(c.memory_bytes)}\n`
    + `First token ${duration(c.ttft_ms)} (${c.ttft_bound}), each token ${duration(c.tpot_ms)} (${c.tpot_bound})`;
  const across = linearAxis(1.1 * most(points, (c) => c.tokens_per_s), count);
  const up = linearAxis(1.15 * most(points, (c) => c.tpot_ms), (ms) => (ms ? duration(ms) : "0"));
  return plot(across, up, ["tokens a second, for all requests", "time for each token"], ({ x, y }) =>
    series.flatMap((cases, rank) => [
      polyline(cases.map((c) => [x(c.tokens_per_s), y(c.tpot_ms)]), { style: `stroke:${colour(rank)}` }),
      ...cases.map((c) => dot(x(c.tokens_per_s), y(c.tpot_ms), 5, colour(rank), () => describe(c)))]));
}

function contextPlot() {
  const points = data.byContext;
  const upTo = (point, parts) => sum(PARTS.slice(0, parts), (part) => point[part]);
  const highest = upTo(points.at(-1), PARTS.length);
  const isNear = first.capacity_bytes !== null && first.capacity_bytes < 4 * highest;
  const up = linearAxis(1.15 * Math.max(highest, isNear ? first.capacity_bytes : 0), size);
  const describe = (point) => [`Context of ${whole(point.context)}: ${size(upTo(point, PARTS.length))}`, ...PARTS.map((part) => `${part}: ${size(point[part])}`)].join("\n");
  return plot(linearAxis(points.at(-1).context, count), up, ["context, in tokens", "memory"], (axes) => {
    const edge = (parts) => points.map((point) => [axes.x(point.context), axes.y(upTo(point, parts))]);
    return [
      ...PARTS.map((_, at) => svg("polygon", { points: [...edge(at), ...edge(at + 1).reverse()].join(" "), fill: colour(at) })),
      ...(isNear ? level(axes, first.capacity_bytes, `room: ${size(first.capacity_bytes)}`) : []),
      ...edge(PARTS.length).map(([x, y], at) => dot(x, y, 4, "var(--soft)", () => describe(points[at]))),
    ];
  });
}

const caseTable = table("cases", data.cases.map((c) => ({ ...c, setup: setup(c), verdict: { true: "yes", false: "no", null: "unknown" }[c.fits] })), [
  { label: "Device", key: "setup" },
  { label: "Batch", key: "batch", show: whole },
  { label: "Prompt", key: "prompt", show: whole },
  { label: "Generate", key: "generate", show: whole },
  { label: "Memory", key: "memory_bytes", show: size },
  { label: "Fits", key: "verdict" },
  { label: "First token", key: "ttft_ms", show: duration },
  { label: "Each token", key: "tpot_ms", show: duration },
  { label: "Tokens/s", key: "tokens_per_s", show: count },
]);

const names = series.map(([c], rank) => [`${setup(c)}, ${whole(c.prompt)} in and ${whole(c.generate)} out`, colour(rank)]);
const cut = data.byBatch.length > series.length ? " Some cases are not drawn." : "";
main.append(
  el("section", { id: "verdict" }, facts(data.facts)),
  ...data.notes.map(note),
  el("div", { className: "pair" },
    section("throughput", "Latency against throughput", `Each point is a batch: 1, 2, 4 and so on, for as long as it fits.${cut}`,
      ...(series.length ? [throughputPlot(), legend(names)] : [soft("Not even one request fits.")])),
    section("context", "Memory against context", `For a batch of ${whole(first.batch)} on ${setup(first)}, as the prompt grows.`,
      contextPlot(), legend(PARTS.map((part, at) => [part, colour(at)])))));
if (data.cases.length > 1) main.append(section("cases", "Cases", "The facts at the top are those of the first.", caseTable.element));
if (first.vllm_command) main.append(section("command", "Serving it", "With the settings that were priced.", el("pre", {}, first.vllm_command)));
