// The page of `memory`: each tensor is a box, with its steps across and its offsets up.

const MOST_BOXES = 4000;
const KINDS = [["input", colour(2)], ["activation", colour(0)], ["alive at the peak", colour(1)], ["scratch", colour(3)]];
const ceiling = 1.05 * Math.max(most(data.arenas, (arena) => arena.bytes), 1);

const isAlive = (tensor, step) => tensor.first <= step && step <= tensor.last;
const kindOf = (tensor, peak) => (tensor.isScratch ? 3 : isAlive(tensor, peak) ? 2 : tensor.first < 0 ? 0 : 1);

function arenaPlot({ steps, tensors, peak, bytes, activations }) {
  const length = Math.max(steps.length, 1);
  // The largest go first, so that a tensor which lies inside another is drawn over it.
  const drawn = tensors.toSorted((a, b) => b.bytes - a.bytes).slice(0, MOST_BOXES);
  return plot(linearAxis(length, whole), linearAxis(ceiling, size), ["steps, in the order in which they run", "offset"], (axes) => {
    const { x, y } = axes;
    const box = (kind, first, last, low, high, fill) => {
      const [from, to] = [x(Math.min(Math.max(first, 0), length - 1)), x(Math.min(Math.max(last, 0) + 1, length))];
      const style = `fill:${fill};stroke:var(--card);stroke-width:${Math.min(0.5, (to - from) / 8, (y(low) - y(high)) / 8)}`;
      return svg("rect", { class: kind, x: from, width: to - from, y: y(high), height: y(low) - y(high), style });
    };
    const own = withTip(box("own", 0, length, activations, bytes, colour(-1)), () => `The interpreter's own: ${whole(bytes - activations)} bytes`);
    const boxes = drawn.map((tensor) => {
      const { name, type, offset, bytes, first, last } = tensor;
      return withTip(box("tensor", first, last, offset, offset + bytes, KINDS[kindOf(tensor, peak)][1]),
        () => `${name}\n${type}\n${whole(bytes)} bytes at ${whole(offset)}, steps ${first} to ${last}`);
    });
    const budget = data.limit !== null && data.limit < ceiling ? level(axes, data.limit, `budget: ${size(data.limit)}`) : [];
    return [...(bytes > activations ? [own] : []), ...boxes, ...marker(axes, peak + 0.5, "peak"), ...budget];
  });
}

function arenaSection(arena, index) {
  const cut = arena.tensors.length > MOST_BOXES ? ` The largest ${whole(MOST_BOXES)} tensors are drawn.` : "";
  const own = arena.bytes > arena.activations ? [["the interpreter's own", colour(-1)]] : [];
  return section(`arena${index}`, `${arena.title}: ${whole(arena.bytes)} bytes`,
    `Offsets against time. Boxes that overlap share memory on purpose.${cut}`, arenaPlot(arena), legend([...KINDS, ...own]));
}

const shown = data.arenas.find((arena) => arena.isShown);
for (const tensor of shown.tensors) tensor.op = tensor.first < 0 ? "" : shown.steps[tensor.first][1];
const tensorTable = (id, rows, options) => table(id, rows, [
  { label: "Tensor", key: "name" },
  { label: "Type", key: "type" },
  { label: "Made by", key: "op" },
  { label: "Offset", key: "offset", show: whole },
  { label: "Bytes", key: "bytes", show: whole },
  { label: "First step", key: "first", show: whole },
  { label: "Last step", key: "last", show: whole },
], options).element;

main.append(
  soft(data.subtitle),
  tiles(data.tiles.map(([label, bytes, caption]) => [label, size(bytes), caption])),
  ...data.notes.map(note),
  el("div", { className: "pair" }, ...data.arenas.map(arenaSection)),
  el("section", { id: "facts" }, facts(data.facts)));
if (shown.steps.length) {
  const alive = shown.tensors.filter((tensor) => isAlive(tensor, shown.peak));
  main.append(section("peak", "Alive at the peak", `At step ${shown.peak}, while '${shown.steps[shown.peak][0]}' runs.`,
    tensorTable("peak", alive, { sortBy: "bytes", pageRows: 10 })));
}
main.append(section("tensors", "Tensors", "Step -1 is before the run. Click a heading to sort.", tensorTable("tensors", shown.tensors)));
