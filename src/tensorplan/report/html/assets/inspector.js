// A panel on one node or one tensor, from which its neighbours can be walked.

const MOST_NEIGHBOURS = 5;

data.tensors.forEach((tensor, index) => Object.assign(tensor, { index, readers: [] }));
data.nodes.forEach((node, index) => {
  node.index = index;
  for (const side of ["inputs", "outputs"]) node[side] = node[side].map((at) => data.tensors[at]);
  for (const tensor of new Set(node.inputs)) tensor?.readers.push(node);
  for (const tensor of node.outputs) if (tensor) Object.assign(tensor, { producer: node, op: node.op });
});

const inspectNode = (node) => () => address.set({ node: node.index, tensor: null });
const inspectTensor = (tensor) => tensor && (() => address.set({ node: null, tensor: tensor.index }));
const nodeLinks = (nodes) => el("div", { className: "links" }, ...nodes.slice(0, 50).map((node) =>
  link(`${node.name} (${node.op})`, inspectNode(node))), nodes.length > 50 ? soft(`and ${whole(nodes.length - 50)} more`) : "");

/** What feeds `middle` is drawn above it, and what reads it below. Each is `[title, detail, onclick]`. */
function neighbourhood(above, middle, below) {
  const row = (boxes) => {
    const rest = boxes.length - MOST_NEIGHBOURS + 1;
    const shown = rest > 1 ? [...boxes.slice(0, MOST_NEIGHBOURS - 1), [`${whole(rest)} more`, ""]] : boxes;
    return el("div", {}, ...shown.map(([title, detail, onclick]) =>
      el(onclick ? "button" : "span", { onclick }, el("b", {}, title), el("small", {}, detail))));
  };
  const [top, centre, bottom] = [above, [middle], below].map(row);
  const wires = ({ children: { length } }, isAbove) => el("div", { className: "wires" }, svg("svg",
    { viewBox: "0 0 100 10", preserveAspectRatio: "none", "aria-hidden": true },
    ...Array.from({ length }, (_, at) => svg("line", { x1: (100 * (at + 0.5)) / length, y1: isAbove ? 0 : 10, x2: 50, y2: isAbove ? 10 : 0 }))));
  centre.className = "centre";
  return el("div", { className: "neighbours" }, top, wires(top, true), centre, wires(bottom, false), bottom);
}

const sourceBox = (tensor) =>
  tensor.producer ? [tensor.producer.op, tensor.type, inspectNode(tensor.producer)] : [tensor.kind, tensor.type, inspectTensor(tensor)];
const readerBoxes = (tensor) => tensor.readers.map((node) => [node.op, tensor.type, inspectNode(node)]);

function tensorList(title, tensors) {
  const item = (tensor) => tensor
    ? el("li", {}, link(tensor.name, inspectTensor(tensor)), el("small", {}, `${tensor.type}, ${size(tensor.bytes)}, ${tensor.kind}`))
    : el("li", { className: "soft" }, "left out");
  return tensors.length ? [el("h3", {}, title), el("ol", { start: 0 }, ...tensors.map(item))] : [];
}

function nodePanel(node, details) {
  const [inputs, outputs] = [node.inputs, node.outputs].map((tensors) => [...new Set(tensors)].filter(Boolean));
  return [
    neighbourhood(inputs.map(sourceBox), [node.op, ""], outputs.flatMap(readerBoxes)),
    facts([["Op", node.op], ...details(node)].filter(([, fact]) => fact)),
    ...tensorList("Inputs", node.inputs),
    ...tensorList("Outputs", node.outputs),
    ...(node.attributes.length ? [el("h3", {}, "Attributes"), facts(node.attributes)] : []),
  ];
}

function tensorPanel(tensor) {
  const { producer, readers } = tensor;
  return [
    neighbourhood(producer ? [sourceBox(tensor)] : [], [tensor.type, size(tensor.bytes)], readerBoxes(tensor)),
    facts([
      ["Type", tensor.type],
      ["Size", size(tensor.bytes)],
      producer ? ["Made by", nodeLinks([producer])] : ["Kind", tensor.kind],
      ["Read by", readers.length ? nodeLinks(readers) : "no node"],
    ]),
  ];
}

/** Opens the panel for the node or tensor in the address. `details(node)` gives the page's own facts. */
function startInspector(details) {
  const close = () => address.set({ node: null, tensor: null });
  const panel = el("dialog", { id: "inspector", ariaLabel: "Inspector", onclick: (event) => event.target === panel && close() });
  panel.addEventListener("cancel", (event) => (event.preventDefault(), close()));
  document.body.append(panel);
  address.watch(["node", "tensor"], (nodeAt, tensorAt) => {
    const [node, tensor] = [data.nodes[parseInt(nodeAt)], data.tensors[parseInt(tensorAt)]];
    if (!node && !tensor) return panel.close();
    const title = el("h2", { tabIndex: -1 }, (node ?? tensor).name);
    const header = el("header", {}, title, el("button", { onclick: close }, "Close"));
    panel.replaceChildren(el("div", {}, header, ...(node ? nodePanel(node, details) : tensorPanel(tensor))));
    if (!panel.open) panel.showModal();
    title.focus();
  });
}

function tensorSection() {
  const columns = [
    { label: "Tensor", key: "name", open: inspectTensor },
    { label: "Type", key: "type" },
    { label: "Kind", key: "kind" },
    { label: "Made by", key: "op" },
    { label: "Size", key: "bytes", show: size },
  ];
  return section("tensors", "Tensors", "Click a tensor for the nodes that make and read it.",
    table("tensors", data.tensors, columns, { sortBy: "bytes", pageRows: 10 }).element);
}
