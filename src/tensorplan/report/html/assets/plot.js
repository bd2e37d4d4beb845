// Axes for the SVG plots. A plot is drawn at the size that it is shown at, so its labels stay legible.

function linearAxis(high, show) {
  const magnitude = 10 ** Math.floor(Math.log10(high / 5));
  const step = [1, 2, 5, 10].find((k) => k * magnitude >= high / 5) * magnitude;
  const ticks = Array.from({ length: Math.floor(high / step) + 1 }, (_, i) => i * step);
  return { share: (value) => value / high, ticks: show === whole || show === size ? ticks.filter(Number.isInteger) : ticks, show };
}

function logAxis(low, high, show) {
  const first = Math.floor(Math.log10(low));
  const last = Math.max(Math.ceil(Math.log10(high)), first + 1);
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => 10 ** (first + i));
  return { share: (value) => (Math.log10(value) - first) / (last - first), ticks, show };
}

const TICK_PIXELS = 48;

/** A box with a plot. `marks({x, y, left, right, top, bottom})` gives what is drawn on the axes. */
function plot(across, up, [acrossTitle, upTitle], marks) {
  const box = el("div", { className: "plot" });

  function draw(width) {
    const [left, right, top, bottom] = [58, width - 18, 26, 262];
    const x = (value) => left + across.share(value) * (right - left);
    const y = (value) => bottom - up.share(value) * (bottom - top);
    const stride = Math.ceil((across.ticks.length * TICK_PIXELS) / (right - left + TICK_PIXELS));
    const element = svg("svg", { width, height: 300, role: "group", "aria-label": `${upTitle} against ${acrossTitle}` },
      ...across.ticks.filter((_, at) => at % stride === 0).flatMap((tick) => [
        svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
        svg("text", { x: x(tick), y: bottom + 16, "text-anchor": "middle" }, across.show(tick))]),
      ...up.ticks.flatMap((tick) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, up.show(tick))]),
      svg("text", { x: (left + right) / 2, y: 296, "text-anchor": "middle" }, acrossTitle),
      svg("text", { x: 0, y: 12 }, upTitle),
      ...marks({ x, y, left, right, top, bottom }));
    box.replaceChildren(element);
    asOneStop(box);
  }

  new ResizeObserver(([{ contentRect }]) => contentRect.width && draw(contentRect.width)).observe(box);
  return box;
}

const polyline = (points, attributes) => svg("polyline", { class: "roof", points: points.join(" "), ...attributes });
const dot = (cx, cy, r, fill, describe) => withTip(svg("circle", { cx, cy, r, fill }), describe);

/** A labelled line across a plot. */
const level = ({ y, left, right }, value, label) => [
  svg("line", { class: "roof", x1: left, x2: right, y1: y(value), y2: y(value) }),
  svg("text", { class: "label", x: left + 4, y: y(value) - 4 }, label),
];

const CHAR_PIXELS = 7; // of a label, at most

/** A label beside `x`, on the side that has more room, and within the plot. */
function labelAt({ left, right }, x, y, label, gap) {
  const width = label.length * CHAR_PIXELS;
  const [anchor, at] = x > (left + right) / 2 ? ["end", Math.max(x - gap, Math.min(left + width, right))] : ["start", Math.min(x + gap, Math.max(right - width, left))];
  return svg("text", { class: "label", x: at, y, "text-anchor": anchor }, label);
}

/** A labelled line up a plot. */
const marker = (axes, value, label) => [
  svg("line", { class: "mark", x1: axes.x(value), x2: axes.x(value), y1: axes.top + 14, y2: axes.bottom }),
  labelAt(axes, axes.x(value), axes.top + 10, label, -4),
];

/** Singles out the point at these pixels. */
const ringed = (axes, cx, cy, label) => [svg("ellipse", { class: "ring", cx, cy, rx: 11, ry: 11 }), labelAt(axes, cx, cy - 10, label, 12)];
