// The page of `analyze`.

const tree = moduleTree(data.nodes, data.modules);
const { root } = tree;
const opTypes = ranked(root.byOp).filter(([, ms]) => ms > root.ms / 1000).slice(0, COLOURS);
const colourOf = (op) => colour(opTypes.findIndex(([name]) => name === op));
const fused = groupBy(data.nodes, (node) => node.launch);

for (const node of data.nodes) {
  node.position = node.index + 1;
  node.under = node.name.includes(node.scope) ? "" : node.scope;
  node.output = node.outputs.filter(Boolean).map((tensor) => tensor.type).join(", ");
  const flags = [node.isPartial && "not counted", node.isAssumed && "assumed", node.isUncalibrated && "uncalibrated"];
  node.remark = [node.bound, ...flags].filter(Boolean).join(", ");
}
const nodeTable = table("nodes", data.nodes, [
  { label: "Node", key: "name", under: "under", open: inspectNode },
  { label: "Op", key: "op" },
  { label: "Output", key: "output" },
  { label: "MACs", key: "macs", show: atLeast(count) },
  { label: "Traffic", key: "bytes", show: atLeast(size) },
  ...(data.isTimed ? [{ label: data.timeLabel, key: "latency_ms", show: atLeast(duration) }] : []),
  { label: "Bound", key: "remark" },
  { label: "#", key: "position", show: whole },
], { sortBy: data.isTimed ? "latency_ms" : null });

function nodeDetails(node) {
  const others = node.launch === undefined ? [] : fused.get(node.launch).filter((other) => other !== node);
  return [
    ["Module", node.scope],
    ["Kernel", node.kernel],
    ["Fused with", others.length && nodeLinks(others)],
    ["MACs", atLeast(count)(node.macs, node)],
    ["Traffic", atLeast(size)(node.bytes, node)],
    [data.timeLabel, data.isTimed && atLeast(duration)(node.latency_ms, node)],
    ["Bound", node.remark],
  ];
}

main.append(soft(data.subtitle), ...overBudget(), tiles(data.headlines), soft(`Coverage: ${data.coverage}.`), ...data.notes.map(note));

const flame = el("div", { className: "bars" });
const isDrawn = data.isTimed && root.ms > 0;
const zoomed = el("div", { className: "controls" });
if (isDrawn) {
  const shares = opTypes.map(([op, ms]) => [`${op} ${percent(ms / root.ms)}`, colourOf(op)]);
  const isOtherPartial = data.nodes.some((node) => node.isPartial && !opTypes.some(([op]) => op === node.op));
  const restShare = isOtherPartial ? "unknown" : percent(Math.max(1 - sum(opTypes, ([, ms]) => ms) / root.ms, 0));
  const rest = root.byOp.size > opTypes.length ? [[`others ${restShare}`, colour(-1)]] : [];
  const partial = root.isPartial ? " Shares are of the time that could be counted, which is not the whole." : "";
  main.append(section("flame", "Time by module",
    `Each module has the colour of its costliest op type. Click one to zoom in and list its nodes.${partial}`,
    flame, zoomed, legend([...shares, ...rest])));
}
const ranking = moduleTable(tree, () => goTo(document.getElementById("nodes")));
if (ranking) {
  main.append(section("modules", "Modules", "Repeated layers are summed in one row, with * for their index. A row includes the modules inside it.", ranking));
}

const plots = el("div", { className: "pair" });
if (isDrawn) {
  plots.append(section("roofline", "Roofline",
    `On ${data.roofs.device}. A MAC is two ops. Larger points take longer. A point above its roof is fused, or finds its data in a cache.`,
    rooflinePlot(data.nodes, data.roofs, colourOf)));
}
if (data.memory) {
  const { nodes, peak, steps, isPartial } = data.memory;
  const shaded = isPartial.includes(true) ? " Where it is shaded, some tensors have unknown sizes and more is alive." : "";
  plots.append(section("memory", "Memory over the run", `A step is one kernel.${shaded}`, memoryPlot(data.memory)));
  const elsewhere = shaded && " The true peak may be higher, at a step whose tensors have unknown sizes.";
  main.append(plots, section("peak", "Alive at the peak",
    `While '${nodes[peak]}' runs: ${atLeast(size)(steps[peak], { isPartial: Boolean(shaded) })}.${elsewhere}`, liveTable(data.memory)));
} else if (isDrawn) main.append(plots);
main.append(section("nodes", "Nodes", "Click a node to inspect it, or a heading to sort.", nodeTable.element), tensorSection());

address.watch(["module", "op"], (scope, op) => {
  const chosen = tree.find(scope, op) ?? root;
  const isWhole = chosen === root;
  if (isDrawn) drawFlame(flame, root, chosen.members.length ? chosen : root, colourOf);
  const listed = link(`List the ${whole(chosen.members.length)} nodes of ${moduleName(chosen)}`, () => goTo(document.getElementById("nodes")));
  zoomed.replaceChildren(isWhole ? "" : listed);
  nodeTable.narrowTo(isWhole ? null : chosen.members, moduleName(chosen), ["module", "op"]);
});
startInspector(nodeDetails);
