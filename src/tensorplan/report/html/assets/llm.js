// The page of `llm`: for the case that the reader picks, speed as the batch grows and memory as the context does.

const PARTS = ["weights", "runtime", "activations", "cache"];
const WIDE_RANGE = 100; // the ratio between points past which an axis is logarithmic

const setup = ({ gpus, device }) => (gpus > 1 ? `${gpus} \u00d7 ${device}` : device);
const pick = (c) => address.set({ case: c.index || null });
const verdictOf = (c) => (c.cpu_layers || c.cpu_expert_layers ? "with the CPU" : { true: "yes", false: "no", null: "unknown" }[c.fits]);
const nameOf = (c, index) => (data.isChoice && !index ? `${c.label} (chosen)` : c.label);
data.cases.forEach((c, index) => Object.assign(c, { index, name: nameOf(c, index), verdict: verdictOf(c) }));
for (const [at, members] of groupBy(data.cases, (c) => c.curve)) {
  const [c] = members;
  const name = `${setup(c)} in ${c.weights}, ${whole(c.prompt)} in and ${whole(c.generate)} out`;
  Object.assign(data.curves[at], { name, asked: new Map(members.map((member) => [member.batch, member])) });
}

/** With more curves than colours, only the picked one has a colour. */
const hasColours = data.curves.length <= COLOURS;
const fillOf = (curve, picked) => colour(hasColours ? data.curves.indexOf(curve) : curve === data.curves[picked.curve] ? 0 : -1);

function axisFor(points, of, show) {
  const [low, high] = [least(points, of), most(points, of)];
  return high > WIDE_RANGE * low ? logAxis(low, high, show) : linearAxis(1.12 * high, (tick) => (tick ? show(tick) : "0"));
}

function throughputPlot(picked) {
  const own = data.curves[picked.curve];
  const points = data.curves.flatMap((curve) => curve.points);
  const axes = [axisFor(points, (p) => p.tokens_per_s, count), axisFor(points, (p) => p.tpot_ms, duration)];
  const describe = (curve, p) => [
    `Batch of ${whole(p.batch)} on ${curve.name}: ${count(p.tokens_per_s)} tokens/s, ${size(p.memory_bytes)}`,
    `First token ${duration(p.ttft_ms)} (${p.ttft_bound}), each token ${duration(p.tpot_ms)} (${p.tpot_bound})`,
    ...(p.fits === false ? ["It does not fit."] : [])].join("\n");

  return plot(...axes, ["tokens a second, for all requests", "time for each token"], (scales) => {
    const place = (p) => [scales.x(p.tokens_per_s), scales.y(p.tpot_ms)];
    function marks(curve) {
      const [fill, fitting] = [fillOf(curve, picked), curve.points.filter((p) => p.fits !== false)];
      const beyond = curve.points.slice(Math.max(fitting.length - 1, 0));
      const stroke = `stroke:${fill};stroke-width:${curve === own ? 3 : 1.5}`;
      const dots = curve.points.filter((p) => curve === own || curve.asked.has(p.batch)).map((p) => {
        const asked = curve.asked.get(p.batch);
        const mark = dot(...place(p), asked ? 6 : 3.5, p.fits === false ? "var(--card)" : fill, () => describe(curve, p));
        if (p.fits === false) mark.style = `stroke:${fill};stroke-width:2`;
        return asked ? asButton(mark, () => pick(asked)) : mark;
      });
      return [polyline(fitting.map(place), { style: stroke }), polyline(beyond.map(place), { style: `${stroke};stroke-dasharray:2 5` }), ...dots];
    }
    const last = own.points.find((p) => p.batch === own.largestBatch);
    const current = own.points.find((p) => p.batch === picked.batch);
    return [
      ...(last ? marker(scales, last.tokens_per_s, `memory runs out past a batch of ${whole(last.batch)}`) : []),
      ...[...data.curves.filter((curve) => curve !== own), own].flatMap(marks),
      ...ringed(scales, ...place(current), `batch ${whole(picked.batch)}`),
    ];
  });
}

function throughputText(picked) {
  const { largestBatch } = data.curves[picked.curve];
  const limit = largestBatch === null ? "" : largestBatch ? ` The largest batch that fits is ${whole(largestBatch)}.` : " Not even one request fits.";
  const hollow = data.curves.some((curve) => curve.points.some((p) => p.fits === false)) ? " Hollow ones do not fit." : "";
  const steady = picked.rps ? " They are for one replica at a steady batch, not under the load." : "";
  return `Each point is a batch, and the large ones are cases.${hollow}${steady}${limit}`;
}

function contextPlot(picked) {
  const { byContext: points, capacity_bytes: capacity } = picked;
  const upTo = (point, parts) => sum(PARTS.slice(0, parts), (part) => point[part]);
  const last = picked.contextLimit === "memory" && points.find((point) => point.context === picked.longest_context);
  const onHost = (last || points[0]).on_host; // which takes none of the device's room
  const highest = most(points, (point) => upTo(point, PARTS.length));
  const isNear = capacity !== null && capacity < 4 * highest;
  const up = linearAxis(1.25 * Math.max(highest, isNear ? capacity + onHost : 0), size);
  const describe = (point) => [`Context of ${whole(point.context)}: ${size(upTo(point, PARTS.length))}`, ...PARTS.map((part) => `${part}: ${size(point[part])}`)].join("\n");
  return plot(linearAxis(points.at(-1).context, count), up, ["context, in tokens", "memory"], (axes) => {
    const edge = (parts) => points.map((point) => [axes.x(point.context), axes.y(upTo(point, parts))]);
    const top = edge(PARTS.length);
    return [
      ...PARTS.map((_, at) => svg("polygon", { points: [...edge(at), ...edge(at + 1).reverse()].join(" "), fill: colour(at) })),
      ...top.map(([x, y], at) => dot(x, y, 4, "var(--soft)", () => describe(points[at]))),
      ...(isNear ? level(axes, capacity + onHost, `room: ${size(capacity)}${onHost ? `, and ${size(onHost)} on the CPU` : ""}`) : []),
      ...(last ? marker(axes, last.context, `memory runs out past ${whole(last.context)}`) : []),
      ...ringed(axes, ...top[points.findIndex((point) => point.context === picked.context)], ""),
    ];
  });
}

function contextText({ batch, contextLimit, longest_context: longest }) {
  const limit = contextLimit === null ? "The device's capacity is not known."
    : !longest ? "No context fits wholly on the device."
    : contextLimit === "nothing" ? "Nothing limits it."
    : `The longest is ${whole(longest)} tokens, limited by ${contextLimit}.`;
  return `For a batch of ${whole(batch)}, as the prompt grows. ${limit}`;
}

const longestContext = (tokens, { contextLimit }) => (contextLimit === "nothing" ? "any" : tokens === null ? "unknown" : tokens ? whole(tokens) : "none fits");
const loadColumns = [
  { label: "Batch", key: "batch", show: whole },
  { label: "Replicas", key: "replicas", show: whole },
  { label: "GPUs", key: "total_gpus", show: whole },
  ...(data.cases[0].cost_per_hour ? [{ label: "Cost an hour", key: "cost_per_hour", show: (cost) => cost.toFixed(2) }] : []),
];
const caseTable = table("cases", data.cases, [
  { label: "Case", key: "name", open: (c) => () => (pick(c), goTo(details)) },
  ...(data.cases[0].rps ? loadColumns : []),
  { label: "Memory", key: "memory_bytes", show: size },
  { label: "Fits", key: "verdict" },
  { label: "First token", key: "ttft_ms", show: duration },
  { label: "Each token", key: "tpot_ms", show: duration },
  { label: "Tokens/s", key: "tokens_per_s", show: count },
  { label: "Longest context", key: "longest_context", show: longestContext },
  { label: "Limited by", key: "contextLimit" },
], { pageRows: 12 });

const isSweep = data.cases.length > 1;
const chooser = el("select", { ariaLabel: "Case", onchange: () => pick(data.cases[chooser.value]) },
  ...data.cases.map((c) => new Option(c.name, c.index)));
const [caseFacts, throughput, context] = [el("div", { className: "stack" }), el("div"), el("div")];

main.append(...overBudget(), el("section", { id: "model" }, facts(data.model)));
if (isSweep) main.append(section("cases", "Cases", "Pick one for its details, its command and its plots.", caseTable.element));
const details = section("verdict", isSweep ? "Picked case" : "Memory and speed", "", isSweep ? chooser : "", caseFacts);
main.append(details, el("div", { className: "pair" },
  section("throughput", "Latency against throughput", "", throughput),
  section("context", "Memory against context", "", context)));

address.watch(["case"], (at) => {
  const picked = data.cases[parseInt(at)] ?? data.cases[0];
  const command = picked.vllm_command ?? picked.llama_server_command;
  const named = hasColours ? data.curves : [data.curves[picked.curve]];
  const hadFocus = throughput.contains(document.activeElement);
  chooser.value = picked.index;
  caseTable.highlight((c) => c === picked);
  caseFacts.replaceChildren(facts(picked.facts), ...picked.notes.map((text) => note(`Note: ${text}.`)),
    command ? el("div", { id: "command" }, soft("To serve it with the settings that were priced:"), code(command)) : "");
  throughput.replaceChildren(soft(throughputText(picked)), throughputPlot(picked),
    legend([...named.map((curve) => [curve.name, fillOf(curve, picked)]), ...(hasColours ? [] : [["the other cases", colour(-1)]])]));
  context.replaceChildren(soft(contextText(picked)), contextPlot(picked), legend(PARTS.map((part, rank) => [part, colour(rank)])));
  if (hadFocus) throughput.parentElement.focus({ preventScroll: true });
});
