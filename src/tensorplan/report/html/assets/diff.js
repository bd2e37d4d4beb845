// The page of `diff`.

const MOST_BARS = 12;

const signed = (show) => (change) => (change === null ? "" : change ? `${change > 0 ? "+" : "\u2212"}${show(Math.abs(change))}` : "same");

/** A change is known only where both sides are counted whole. */
function flattened({ name, a, b }) {
  const isKnown = a.latency_ms !== null && b.latency_ms !== null && !a.isPartial && !b.isPartial;
  const change = isKnown ? b.latency_ms - a.latency_ms : null;
  return { name, a, b, nodesA: a.nodes, nodesB: b.nodes, macsA: a.macs, macsB: b.macs, msA: a.latency_ms, msB: b.latency_ms, change };
}

const byChange = (differences) => differences.map(flattened).sort((x, y) => Math.abs(y.change ?? 0) - Math.abs(x.change ?? 0));

function changeTable(id, label, rows) {
  const pair = (title, key, show) => ["a", "b"].map((side) => ({
    label: `${title} in ${side.toUpperCase()}`, key: key + side.toUpperCase(), show: (amount, row) => show(amount, row[side]) }));
  const timed = rows.some((row) => row.msA || row.msB) ? [...pair("Time", "ms", atLeast(duration)), { label: "Change", key: "change", show: signed(duration) }] : [];
  return table(id, rows, [{ label, key: "name", hasOps: id === "ops" }, ...pair("Nodes", "nodes", whole), ...pair("MACs", "macs", atLeast(count)), ...timed], { pageRows: 15 }).element;
}

/** Time that is saved goes left of the middle, and time that is added right. */
function changeBars(rows) {
  const shown = rows.filter((row) => row.change).slice(0, MOST_BARS);
  const widest = 2 * most(shown, (row) => Math.abs(row.change));
  return lanes(shown.map(({ name, change }) =>
    [`${name}: ${signed(duration)(change)}`, bar("", colour(change < 0 ? 2 : 3), 0.5 + Math.min(change / widest, 0), Math.abs(change) / widest)]));
}

const [ops, modules] = [data.ops, data.modules].map(byChange);
main.append(...overBudget(),
  el("div", { className: "pair" }, ...data.models.map((model, at) => el("section", { id: "ab"[at] }, el("h2", {}, "AB"[at]), facts(model)))),
  tiles(data.totals.map(([label, a, b, change]) => [label, b, change === "same" ? "as in A" : `from ${a}${change && `: ${change}`}`])), ...data.notes.map(note));
if (ops.some((row) => row.change)) main.append(section("changes", "Where the time changes", "From A to B, by op type.", changeBars(ops)));
main.append(ops.length ? section("ops", "Op types", "Those whose cost differs.", changeTable("ops", "Op type", ops)) : soft("No op type's cost differs."));
if (modules.length) main.append(section("modules", "Modules", "Those whose cost differs. Repeated layers are summed, with * for their index.", changeTable("modules", "Module", modules)));
if (data.interface.length) {
  const columns = [["Name", "name"], ["Kind", "kind"], ["In A", "a"], ["In B", "b"]].map(([label, key]) => ({ label, key }));
  main.append(section("interface", "Interface", "The inputs and outputs that differ.", table("interface", data.interface, columns).element));
}
