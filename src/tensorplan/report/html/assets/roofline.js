// Each node's rate against its arithmetic intensity, under the device's roofs.

const MOST_POINTS = 600;

/** Nodes that would land on one spot share a point. */
function rooflinePoints(nodes) {
  const points = new Map();
  for (const node of nodes.filter((n) => n.ops > 0 && n.bytes > 0 && n.latency_ms > 0)) {
    const [intensity, rate] = [node.ops / node.bytes, (node.ops / node.latency_ms) * 1e3];
    const key = [node.op, intensity.toPrecision(2), rate.toPrecision(2)].join();
    if (!points.has(key)) points.set(key, { node, intensity, rate, ms: 0, nodes: 0 });
    points.get(key).ms += node.latency_ms;
    points.get(key).nodes += 1;
  }
  return [...points.values()].sort((a, b) => b.ms - a.ms).slice(0, MOST_POINTS);
}

function rooflinePlot(nodes, { gbPerS, peaks }, colourOf) {
  const points = rooflinePoints(nodes);
  if (!points.length) return soft("No node does arithmetic.");
  const [bandwidth, highest] = [gbPerS * 1e9, most(peaks, ([gigaops]) => gigaops * 1e9)];
  const lowest = Math.min(least(points, (p) => p.intensity), least(peaks, ([gigaops]) => gigaops) / gbPerS);
  const across = logAxis(lowest / 1.5, 2 * Math.max(most(points, (p) => p.intensity), highest / bandwidth), count);
  const [from, to] = [across.ticks[0], across.ticks.at(-1)];
  const up = logAxis(Math.min(least(points, (p) => p.rate), from * bandwidth), 1.5 * Math.max(highest, most(points, (p) => p.rate)), count);
  return plot(across, up, ["ops a byte", "ops a second"], ({ x, y }) => [
    ...peaks.flatMap(([gigaops, label]) => {
      const peak = gigaops * 1e9;
      const corners = [[from, from * bandwidth], [peak / bandwidth, peak], [to, peak]];
      return [
        polyline(corners.map(([a, b]) => [x(a), y(b)])),
        svg("line", { class: "mark", x1: x(from), x2: x(peak / bandwidth), y1: y(peak), y2: y(peak) }),
        svg("text", { class: "label", x: x(from) + 4, y: y(peak) + (peak < highest ? 13 : -4) }, `${label}: ${count(peak)} ops/s`)];
    }),
    ...points.map(({ node, intensity, rate, ms, nodes: alike }) => {
      const who = `${node.name} (${node.op})${alike > 1 ? ` and ${whole(alike - 1)} like it` : ""}`;
      return dot(x(intensity), y(rate), 3 + 10 * Math.sqrt(ms / points[0].ms), colourOf(node.op),
        () => `${who}\n${duration(ms)}, ${count(intensity)} ops a byte, ${count(rate)} ops a second`);
    }),
  ]);
}
