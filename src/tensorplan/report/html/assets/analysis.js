// The page of `analyze`.

const root = moduleTree(data.nodes, data.modules);
const opTypes = ranked(root.byOp).filter(([, ms]) => ms > root.ms / 1000).slice(0, COLOURS);
const colourOf = (op) => colour(opTypes.findIndex(([name]) => name === op));

data.nodes.forEach((node, index) => {
  node.position = index + 1;
  const scope = data.modules[node.module].join("/");
  node.scope = node.name.includes(scope) ? "" : scope;
  node.remark = [node.bound, node.inaccurate && "inaccurate", node.uncalibrated && "uncalibrated"].filter(Boolean).join(", ");
});
const nodeTable = table(data.nodes, [
  { label: "#", key: "position", show: whole },
  { label: "Node", key: "name", under: "scope" },
  { label: "Op", key: "op" },
  { label: "Output", key: "output" },
  { label: "MACs", key: "macs", show: count },
  { label: "Traffic", key: "bytes", show: size },
  { label: "Time", key: "latency_ms", show: duration },
  { label: "Bound", key: "remark" },
], { sortBy: data.isTimed ? "latency_ms" : null });

main.append(soft(data.subtitle), tiles(data.headlines), soft(`Coverage: ${data.coverage}.`), ...data.notes.map(note));

const plots = el("div", { className: "pair" });
if (data.isTimed) {
  const shares = opTypes.map(([op, ms]) => [`${op} ${percent(ms / root.ms)}`, colourOf(op)]);
  const rest = root.byOp.size > opTypes.length ? [[`others ${percent(Math.max(1 - sum(opTypes, ([, ms]) => ms) / root.ms, 0))}`, colour(-1)]] : [];
  main.append(section("modules", "Time by module",
    "Each has the colour of its costliest op type. Click one to zoom in and list its nodes.",
    flameGraph(root, colourOf, nodeTable.narrowTo), legend([...shares, ...rest])));
  const above = " A point above its roof is fused, or finds its data in a cache.";
  plots.append(section("roofline", `Roofline on ${data.roofs.device}`,
    `Ops a second. Memory sets the slope; larger points take longer.${data.roofs.isPredicted ? above : ""}`,
    rooflinePlot(data.nodes, data.roofs, colourOf)));
}
if (data.memory) {
  plots.append(section("memory", "Memory over the run", "Activations alive while each node runs.", memoryPlot(data.memory)));
}
if (plots.children.length) main.append(plots);
if (data.memory) {
  const { nodes, peak, live, liveCount } = data.memory;
  const cut = liveCount > live.length ? ` These are the largest ${live.length} of ${whole(liveCount)}.` : "";
  main.append(section("peak", "Alive at the peak", `While '${nodes[peak]}' runs.${cut}`, liveTable(data.memory)));
}
main.append(section("nodes", "Nodes", "Click a heading to sort.", nodeTable.element));
