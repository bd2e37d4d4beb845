// A panel on one node or one tensor, from which its neighbours can be walked.

const [MOST_NEIGHBOURS, PANEL_PIXELS] = [5, 560];

// The page's own nodes come first. The rest are inside bodies, and only the inspector shows them.
const allNodes = [...data.nodes, ...data.innerNodes];
data.tensors.forEach((tensor, index) => Object.assign(tensor, { index, readers: [], passedTo: [] }));
for (const tensor of data.tensors) {
  tensor.sources = [...new Set(tensor.sources)].map((at) => data.tensors[at]);
  for (const source of tensor.sources) source.passedTo.push(tensor);
}
allNodes.forEach((node, index) => {
  Object.assign(node, { index, bodies: [] });
  for (const side of ["inputs", "outputs"]) node[side] = node[side].map((at) => data.tensors[at]);
  for (const tensor of new Set(node.inputs)) tensor?.readers.push(node);
  for (const tensor of node.outputs) if (tensor) Object.assign(tensor, { producer: node, op: node.op });
});
for (const [at, members] of data.bodies) {
  allNodes[at].bodies.push(members.map((member) => Object.assign(allNodes[member], { caller: allNodes[at] })));
}

const inspectNode = (node) => () => address.set({ node: node.index, tensor: null });
const inspectTensor = (tensor) => tensor && (() => address.set({ node: null, tensor: tensor.index }));

const nodeLinks = (nodes) => longList(nodes, (node) => link(`${node.name} (${node.op})`, inspectNode(node)));
const tensorLinks = (tensors) => longList(tensors, (tensor) => link(tensor.name, inspectTensor(tensor)));

/** The tensors with the same elements on the other side of subgraphs' edges, in one direction, with the first ones. */
function across(tensors, direction) {
  const found = new Set(tensors);
  for (const tensor of found) for (const next of tensor[direction]) found.add(next);
  return [...found];
}

const originsOf = (tensors) => [...new Set(tensors.flatMap((tensor) => across([tensor], "sources")))].filter((tensor) => !tensor.sources.length);
const readersOf = (tensors) => new Map(across(tensors, "passedTo").flatMap((tensor) => tensor.readers.map((node) => [node, tensor])));

const sourceBoxes = (tensors) => originsOf(tensors).map((tensor) =>
  tensor.producer ? [tensor.producer.op, tensor.type, inspectNode(tensor.producer)] : [tensor.kind, tensor.type, inspectTensor(tensor)]);
const readerBoxes = (tensors) => [...readersOf(tensors)].map(([node, tensor]) => [node.op, tensor.type, inspectNode(node)]);

/** What feeds `middle` is drawn above it, and what reads it below. Each is `[title, detail, onclick]`. */
function neighbourhood(above, middle, below) {
  const row = (boxes, list) => {
    const boxPixels = 30 + 8 * most(boxes.slice(0, MOST_NEIGHBOURS), ([title]) => Math.max(title.length, 8));
    const room = Math.min(Math.max(Math.floor(Math.min(innerWidth, PANEL_PIXELS) / boxPixels), 2), MOST_NEIGHBOURS);
    const rest = [`${whole(boxes.length - room + 1)} more`, "", () => goTo(document.getElementById(list))];
    return el("div", {}, ...(boxes.length > room ? [...boxes.slice(0, room - 1), rest] : boxes).map(([title, detail, onclick]) =>
      el(onclick ? "button" : "span", { onclick }, el("b", {}, title), el("small", {}, detail))));
  };
  const [top, centre, bottom] = [row(above, "made-from"), row([middle]), row(below, "read-by")];
  const wires = ({ children: { length } }, isAbove) => el("div", { className: "wires" }, svg("svg",
    { viewBox: "0 0 100 10", preserveAspectRatio: "none", "aria-hidden": true },
    ...Array.from({ length }, (_, at) => svg("line", { x1: (100 * (at + 0.5)) / length, y1: isAbove ? 0 : 10, x2: 50, y2: isAbove ? 10 : 0 }))));
  centre.className = "centre";
  return el("div", { className: "neighbours" }, top, wires(top, true), centre, wires(bottom, false), bottom);
}

const part = (title, body, properties = {}) => [el("h3", { tabIndex: -1, ...properties }, title), body];

function readerList(tensors) {
  const readers = [...readersOf(tensors).keys()];
  return part("Read by", readers.length ? nodeLinks(readers) : soft("no node"), { id: "read-by" });
}

function tensorList(title, tensors, properties) {
  const item = (tensor) => tensor
    ? el("li", {}, link(tensor.name, inspectTensor(tensor)), el("small", {}, `${tensor.type}, ${size(tensor.bytes)}, ${tensor.kind}`))
    : el("li", { className: "soft" }, "left out");
  return tensors.length ? part(title, el("ol", { start: 0 }, ...tensors.map(item)), properties) : [];
}

function nodePanel(node, details) {
  const [inputs, outputs] = [node.inputs, node.outputs].map((tensors) => tensors.filter(Boolean));
  const own = node.index < data.nodes.length ? details(node) : [];
  const bodyTitle = (at) => (node.bodies.length > 1 ? `Nodes in body ${at + 1} of ${node.bodies.length}` : "Nodes in its body");
  return [
    neighbourhood(sourceBoxes(inputs), [node.op, ""], readerBoxes(outputs)),
    facts([["Op", node.op], ["Inside", node.caller && nodeLinks([node.caller])], ...own].filter(([, fact]) => fact)),
    ...tensorList("Inputs", node.inputs, { id: "made-from" }),
    ...tensorList("Outputs", node.outputs),
    ...(node.attributes.length ? part("Attributes", facts(node.attributes)) : []),
    ...node.bodies.flatMap((members, at) => part(bodyTitle(at), members.length ? nodeLinks(members) : soft("none"))),
    ...readerList(outputs),
  ];
}

function tensorPanel(tensor) {
  const { producer, sources, passedTo } = tensor;
  return [
    neighbourhood(producer || sources.length ? sourceBoxes([tensor]) : [], [tensor.type, size(tensor.bytes)], readerBoxes([tensor])),
    facts([["Type", tensor.type], ["Size", size(tensor.bytes)], producer ? ["Made by", nodeLinks([producer])] : ["Kind", tensor.kind]]),
    ...(sources.length ? part("Comes from", tensorLinks(sources), { id: "made-from" }) : []),
    ...(passedTo.length ? part("Passed on as", tensorLinks(passedTo)) : []),
    ...readerList([tensor]),
  ];
}

/** Opens the panel for the node or tensor in the address. `details(node)` gives the page's own facts. */
function startInspector(details) {
  const close = () => address.set({ node: null, tensor: null });
  const panel = el("dialog", { id: "inspector", ariaLabel: "Inspector", onclick: (event) => event.target === panel && close() });
  panel.addEventListener("cancel", (event) => (event.preventDefault(), close()));
  document.body.append(panel);
  address.watch(["node", "tensor"], (nodeAt, tensorAt) => {
    const [node, tensor] = [allNodes[parseInt(nodeAt)], data.tensors[parseInt(tensorAt)]];
    if (!node && !tensor) return panel.close();
    const title = el("h2", { tabIndex: -1 }, (node ?? tensor).name);
    const header = el("header", {}, title, el("button", { onclick: close }, "Close"));
    panel.replaceChildren(el("div", {}, header, ...(node ? nodePanel(node, details) : tensorPanel(tensor))));
    if (!panel.open) panel.showModal();
    panel.scrollTop = 0;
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
