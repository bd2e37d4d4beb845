// The page of `compare`: error along the graph, and what each layer adds to it.

const [LEAST_DRAWN, MOST_DRAWN] = [1e-8, 100]; // a log scale has neither 0 nor infinity
const KINDS = { diverges: colour(3), "own error": colour(0), "with what it inherits": colour(-1) };

const asNumber = (error) => (error === "inf" ? Infinity : error);
const showError = (error) =>
  error === null ? "not measured" : error === Infinity ? "infinite" : error && error < 1e-3 ? error.toExponential(1) : `${Number(error.toPrecision(2))}`;
const showShare = (share) => (share === null ? "not measured" : percent(share));

for (const row of [...data.layers, ...data.outputs]) row.error = asNumber(row.error);
for (const layer of data.layers) layer.own_error = asNumber(layer.own_error);
const openLayer = (layer) => inspectNode(data.nodes[layer.at]);
const first = data.layers.find((layer) => layer.tensor === data.firstTensor);

function errorPlot() {
  const drawn = (error) => Math.min(Math.max(error, LEAST_DRAWN), MOST_DRAWN);
  const layers = data.layers.toSorted((a, b) => a.at - b.at);
  const highest = drawn(most(layers, (layer) => Math.max(layer.error, layer.own_error ?? 0)));
  const up = logAxis(LEAST_DRAWN, highest * 1.5, (tick) => (tick < 0.001 ? tick.toExponential(0) : `${tick}`));
  return plot(linearAxis(Math.max(data.nodes.length, 5), whole), up, ["node, in running order", "relative error"], (axes) => {
    const { x, y } = axes;
    const mark = (layer) => {
      const kind = layer.cause ? "diverges" : layer.own_error === null ? "with what it inherits" : "own error";
      const describe = () => `${layer.node} (${layer.op})\nown error ${showError(layer.own_error)}, in all ${showError(layer.error)}\n${layer.explanation ?? ""}`;
      return asButton(dot(x(layer.at), y(drawn(layer.own_error ?? layer.error)), layer.cause ? 7 : 3.5, KINDS[kind], describe), openLayer(layer));
    };
    return [
      polyline(layers.map((layer) => [x(layer.at), y(drawn(layer.error))]), { style: "stroke: var(--other)" }),
      ...(first ? marker(axes, first.at, "first divergence") : []),
      ...layers.toSorted((a, b) => !!a.cause - !!b.cause).map(mark),
    ];
  });
}

function nodeDetails(node) {
  const layer = data.layers[node.layer];
  if (!layer) return [["Compared", "no: it works on constants or shapes, or leads to no matched tensor"]];
  return [
    ["Judged at", layer.tensor],
    ["In the reference", layer.reference_tensor],
    ["Made there by", layer.counterparts.length && longList(layer.counterparts, (name) => el("span", {}, name))],
    ["Cause", layer.cause && `${layer.cause}: ${layer.explanation}`],
    ["Own error", showError(layer.own_error) + (layer.allowed === null ? "" : ` (rounding may cause ${showError(layer.allowed)})`)],
    ["With what it inherits", showError(layer.error)],
    ["Share of the final error", showShare(layer.share)],
  ];
}

main.append(el("section", { id: "verdict" }, facts(data.facts)), ...data.notes.map(note));
if (data.divergence) {
  main.append(section("divergence", "First divergence", "The first node that gives other values from the reference's own inputs.",
    facts(data.divergence), first ? link("Open this node", openLayer(first)) : ""));
}
if (data.layers.length) {
  main.append(
    section("plot", "Error along the graph", "The line is each tensor's error when the model runs by itself. A dot is what that layer adds on the reference's inputs; click it to open the node. Errors beyond the scale stand at its edge.",
      errorPlot(), legend(Object.entries(KINDS))),
    section("layers", "Layers", "Those that diverge come first, and then those with the largest share of the final error.",
      table("layers", data.layers, [
        { label: "Node", key: "node", under: "explanation", open: openLayer },
        { label: "Op", key: "op" },
        { label: "Cause", key: "cause" },
        { label: "Own error", key: "own_error", show: showError },
        { label: "In all", key: "error", show: showError },
        { label: "Share", key: "share", show: showShare },
      ], { pageRows: 12 }).element));
}
main.append(section("outputs", "Outputs", "The largest error over all the samples.", table("outputs", data.outputs, [
  { label: "Output", key: "name" },
  { label: "In the reference", key: "reference" },
  { label: "Error", key: "error", show: showError },
]).element));
if (data.nodes.length) {
  const columns = [{ label: "Node", key: "name", open: inspectNode }, { label: "Op", key: "op" }];
  main.append(section("nodes", "All nodes", "Click one to open it.", table("nodes", data.nodes, columns, { pageRows: 10 }).element));
  startInspector(nodeDetails);
}
