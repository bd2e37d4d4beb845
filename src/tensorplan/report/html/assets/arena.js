// The page of `memory`: each tensor is a box, with its steps across and its offsets up.

const MOST_BOXES = 4000;
const KINDS = [["input", colour(2)], ["activation", colour(0)], ["alive at the peak", colour(1)], ["scratch", colour(3)]];
const ceiling = 1.12 * Math.max(most(data.arenas, (arena) => arena.bytes), 1);

const isAlive = (tensor, step) => tensor.first <= step && step <= tensor.last;
const kindOf = (tensor, peak) => (tensor.isScratch ? 3 : isAlive(tensor, peak) ? 2 : tensor.first < 0 ? 0 : 1);

for (const arena of data.arenas) {
  for (const tensor of arena.tensors) {
    tensor.op = arena.steps[tensor.first]?.[1] ?? "";
    tensor.end = tensor.offset + tensor.bytes;
    tensor.isTop = tensor.bytes > 0 && tensor.end === arena.activations;
    tensor.remark = tensor.isTop ? "sets the top" : "";
  }
  arena.highest = arena.tensors.filter((tensor) => tensor.isTop).sort((a, b) => isAlive(b, arena.peak) - isAlive(a, arena.peak));
}

function arenaPlot({ steps, tensors, peak, bytes, activations }) {
  const length = Math.max(steps.length, 1);
  // The largest go first, so that a tensor which lies inside another is drawn over it.
  const drawn = tensors.toSorted((a, b) => b.isTop - a.isTop || b.bytes - a.bytes).slice(0, MOST_BOXES).sort((a, b) => b.bytes - a.bytes);
  return plot(linearAxis(length, whole), linearAxis(ceiling, size), ["steps, in the order in which they run", "offset"], (axes) => {
    const { x, y } = axes;
    const box = (kind, first, last, low, high, fill) => {
      const [from, to] = [x(Math.min(Math.max(first, 0), length - 1)), x(Math.min(Math.max(last, 0) + 1, length))];
      const style = `fill:${fill};stroke-width:${Math.min(0.5, (to - from) / 8, (y(low) - y(high)) / 8)}`;
      return svg("rect", { class: `box ${kind}`, x: from, width: to - from, y: y(high), height: y(low) - y(high), style });
    };
    const own = withTip(box("own", 0, length, activations, bytes, colour(-1)), () => `The interpreter's own: ${whole(bytes - activations)} bytes`);
    const boxes = drawn.map((tensor) => {
      const { name, type, offset, bytes, first, last, isTop } = tensor;
      return withTip(box(isTop ? "tensor top" : "tensor", first, last, offset, offset + bytes, KINDS[kindOf(tensor, peak)][1]),
        () => `${name}\n${type}\n${whole(bytes)} bytes at ${whole(offset)}, steps ${first} to ${last}${isTop ? "\nIt sets the top." : ""}`);
    });
    const budget = data.limit !== null && data.limit < ceiling ? level(axes, data.limit, `budget: ${size(data.limit)}`) : [];
    return [...(bytes > activations ? [own] : []), ...boxes, ...marker(axes, peak + 0.5, "peak"), ...budget];
  });
}

function arenaSection(arena, index) {
  const cut = arena.tensors.length > MOST_BOXES ? ` The largest ${whole(MOST_BOXES)} tensors are drawn.` : "";
  const own = arena.bytes > arena.activations ? [["the interpreter's own", colour(-1)]] : [];
  const [highest, ...alike] = arena.highest;
  const others = alike.length ? `, as ${alike.length > 1 ? `do ${whole(alike.length)} others` : "does one other"}` : "";
  const top = highest ? el("p", { className: "top" }, `Outlined: '${highest.name}' sets the top, as it ends at ${whole(highest.end)} bytes${others}.`) : "";
  return section(`arena${index}`, `${arena.title}: ${arena.isPartial ? "at least " : ""}${whole(arena.bytes)} bytes`,
    `Offsets against time. Boxes that overlap share memory on purpose.${cut}`, arenaPlot(arena), legend([...KINDS, ...own]), top);
}

const tensorTable = (id, rows, sortBy) => table(id, rows, [
  { label: "Tensor", key: "name", under: "remark" },
  { label: "Type", key: "type" },
  { label: "Made by", key: "op" },
  { label: "Offset", key: "offset", show: whole },
  { label: "Bytes", key: "bytes", show: whole },
  { label: "End", key: "end", show: whole },
  { label: "First step", key: "first", show: whole },
  { label: "Last step", key: "last", show: whole },
], { sortBy, pageRows: 10, isHighlighted: (tensor) => tensor.isTop }).element;

function tableSections({ title, isShown, steps, tensors, peak }) {
  const [suffix, which] = [isShown ? "" : "-other", data.arenas.length > 1 ? `, ${title.toLowerCase()}` : ""];
  const atPeak = () => section(`peak${suffix}`, `Alive at the peak${which}`, `At step ${peak}, while '${steps[peak][0]}' runs.`,
    tensorTable(`peak${suffix}`, tensors.filter((tensor) => isAlive(tensor, peak)), "bytes"));
  return [
    ...(steps.length ? [atPeak()] : []),
    section(`tensors${suffix}`, `Tensors${which}`, "The highest come first. Step -1 is before the run.", tensorTable(`tensors${suffix}`, tensors, "end")),
  ];
}

main.append(
  soft(data.subtitle),
  ...overBudget(),
  tiles(data.tiles.map(([label, bytes, caption]) => [label, size(bytes), caption])),
  ...data.notes.map(note),
  el("div", { className: "pair" }, ...data.arenas.map(arenaSection)),
  el("section", { id: "facts" }, facts(data.facts)),
  ...data.arenas.flatMap(tableSections));
