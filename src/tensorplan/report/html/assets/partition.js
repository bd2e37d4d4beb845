// The page of `partition`.

const NARROWEST = 0.002;
const LANES = {
  delegate: { title: data.sides[1], fill: colour(2) },
  link: { title: "transfers", fill: colour(-1) },
  host: { title: data.sides[0], fill: colour(1) },
};

const nodesByPiece = groupBy(data.nodes, (node) => node.piece);
const nodeTable = table("nodes", data.nodes, [
  { label: "Node", key: "name", open: inspectNode },
  { label: "Op", key: "op" },
  { label: "Side", key: "side" },
  { label: "Why it stays on the host", key: "reason" },
  { label: "Piece", key: "piece", show: whole },
]);

function choices() {
  const longest = most(data.totals, ([, ms]) => ms) || 1;
  const row = ([label, ms]) => [`${label}: ${atLeast(duration)(ms, data)}`, bar("", colour(label === "Planned" ? 0 : -1), 0, ms / longest)];
  return lanes(data.totals.map(row));
}

function describe(span) {
  const { lane, piece, side, label, bytes } = span;
  const time = atLeast(duration)(span.ms, span);
  if (lane === "link") return `${atLeast(size)(bytes, span)} ${side}, for piece ${piece}: ${time}\n${label}`;
  const reasons = lane === "host" ? new Set(nodesByPiece.get(piece)?.map((node) => node.reason)) : [];
  return [`Piece ${piece}: ${label}, ${time}`, ...[...reasons].slice(0, 6)].join("\n");
}

/** A span too short to see is widened, or left out where the one before already covers it. */
function timeline() {
  const total = sum(data.spans, (span) => span.ms) || 1;
  const drawn = new Map(Object.keys(LANES).map((lane) => [lane, { bars: [], end: 0 }]));
  let start = 0;
  for (const span of data.spans) {
    const [lane, width] = [drawn.get(span.lane), span.ms / total];
    if (width > 0 && start + width > lane.end) {
      const label = span.lane === "link" ? `${atLeast(size)(span.bytes, span)} ${span.side}` : span.label;
      const element = bar(label, LANES[span.lane].fill, start, Math.max(width, NARROWEST));
      element.onclick = () => address.set({ piece: span.piece });
      lane.bars.push(withTip(element, () => describe(span)));
      lane.end = start + Math.max(width, NARROWEST);
    }
    start += width;
  }
  const box = lanes([...drawn].map(([lane, { bars }]) => [LANES[lane].title, ...bars]));
  box.append(el("span"), el("div", { className: "ends" }, soft("0"), soft(atLeast(duration)(total, data))));
  return asOneStop(box);
}

const listPiece = ({ piece }) => () => (address.set({ piece }), goTo(document.getElementById("nodes")));
const spanTable = table("pieces", data.spans.map((span) => ({ ...span, kind: `${span.lane === "link" ? "Transfer for piece" : "Piece"} ${span.piece}` })), [
  { label: "Step", key: "kind", open: listPiece },
  { label: "Side", key: "side" },
  { label: "Ops or tensors", key: "label", hasOps: true },
  { label: "Nodes", key: "nodes", show: whole },
  { label: "Bytes", key: "bytes", show: atLeast(size) },
  { label: "Time", key: "ms", show: atLeast(duration) },
], { pageRows: 10 });

const fallbackTable = table("fallbacks", data.fallbacks, [
  { label: "Reason", key: "reason" },
  { label: "Ops", key: "ops", hasOps: true },
  { label: "Nodes", key: "nodes", show: whole },
  { label: "Host time", key: "hostMs", show: atLeast(duration) },
  { label: "Cost", key: "costMs", show: atLeast(duration) },
], { pageRows: 10 });

const chosenPiece = el("div", { className: "controls" });
const [[heading, verdict], ...details] = data.facts;
main.append(
  soft(data.subtitle),
  ...overBudget(),
  el("section", { id: "verdict" },
    el("h2", {}, `${heading}: ${verdict}`),
    choices(),
    facts(details.filter(([label]) => !["Host only", "All supported"].includes(label)))),
  ...data.notes.map(note),
  section("timeline", "Timeline", "Choose a piece to see why it is where it is, and to list its nodes.", timeline(), chosenPiece),
  section("pieces", "Pieces and transfers", "In running order.", spanTable.element));
if (data.fallbacks.length) {
  main.append(section("fallbacks", "What stays on the host",
    "A reason's cost is what its nodes alone add to a model that is otherwise all delegated.", fallbackTable.element));
}
main.append(section("nodes", "Nodes", "In running order. Click a node to inspect it.", nodeTable.element), tensorSection());

address.watch(["piece"], (piece) => {
  const members = piece === null ? null : nodesByPiece.get(Number(piece)) ?? [];
  nodeTable.narrowTo(members, `piece ${piece}`, ["piece"]);
  chosenPiece.replaceChildren(members ? link(`List the ${whole(members.length)} nodes of piece ${piece}`, listPiece({ piece })) : "");
});
startInspector((node) => [["Side", `${node.side}, in piece ${node.piece}`], ["Stays on the host", node.reason]]);
