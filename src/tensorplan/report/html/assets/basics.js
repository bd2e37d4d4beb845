// Elements, units and colours.

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");

const LONGEST_WORD = 20; // in characters; a longer one may be a path that needs several lines

/** Text that wraps between words and after the separators in a long name, but never inside a flag. */
function wrappable(text) {
  return text.split(/(\s+)/).flatMap((word) => {
    if (word.startsWith("--")) return Object.assign(document.createElement("span"), { className: "word", textContent: word });
    const cut = (piece, after) => (piece.length > LONGEST_WORD ? piece.split(after) : [piece]);
    const pieces = cut(word, /(?<=[/\\;:*])/).flatMap((piece) => cut(piece, /(?<=[._,])(?=\D)/));
    return pieces.flatMap((piece, at) => (at ? [document.createElement("wbr"), piece] : piece));
  });
}

/** As Map.groupBy, which Safari lacks before 17.4. */
function groupBy(items, keyOf) {
  const groups = new Map(items.map((item) => [keyOf(item), []]));
  for (const item of items) groups.get(keyOf(item)).push(item);
  return groups;
}

/** An element. Children that are strings become text nodes. */
function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  for (const child of children) element.append(...(typeof child === "string" ? wrappable(child) : [child]));
  if (children.some((child) => typeof child === "string")) element.normalize();
  return element;
}

const pageTitle = document.querySelector("h1");
pageTitle.replaceChildren(...wrappable(pageTitle.textContent));

const soft = (text) => el("p", { className: "soft" }, text);
const note = (text) => el("p", { className: "note" }, text);
const code = (text) => el("pre", {}, ...text.split(/(\s+)/).map((word) => (word.trim() ? el("span", { className: "word" }, word) : word)));
const link = (text, onclick) => el("button", { className: "link", onclick }, text);
const facts = (pairs) => el("dl", {}, ...pairs.flatMap(([label, fact]) => [el("dt", {}, label), el("dd", {}, fact)]));

/** The first few items, and a button that lists more of them, until all are there. */
function longList(items, draw, first = 50) {
  const list = el("div", { className: "links" });
  function extend(from, to) {
    const more = link(`Show more: ${whole(items.length - to)} left`, () => {
      more.remove();
      extend(to, 40 * to);
      list.children[to].focus();
    });
    list.append(...items.slice(from, to).map(draw), ...(to < items.length ? [more] : []));
  }
  extend(0, first);
  return list;
}

function overBudget() {
  const breaches = longList(data.overBudget, (text) => el("p", { className: "breach" }, text), 4);
  return data.overBudget.length ? [el("div", { id: "budget", className: "note alert" }, el("b", {}, "Over budget"), breaches)] : [];
}

/** A part of the page, which the row of links under the title leads to. */
function section(id, title, about, ...body) {
  const element = el("section", { id, tabIndex: -1 }, el("h2", {}, title), about && soft(about), ...body);
  document.querySelector("nav").append(link(title, () => goTo(element)));
  return element;
}

/** Scrolls to a section, and puts the focus in its search box if it has one. */
function goTo(part) {
  (part.querySelector("input") ?? part).focus({ preventScroll: true });
  part.scrollIntoView();
}

/** Scrolls `element` to the top, unless it is on the screen with `roomPixels` below it. */
function reveal(element, roomPixels) {
  const { top } = element.getBoundingClientRect();
  if (top < 0 || top + roomPixels > visualViewport.offsetTop + visualViewport.height) element.scrollIntoView();
}

function tiles(headlines) {
  const tile = ([label, figure, caption]) =>
    el("div", { className: "tile" },
      soft(label),
      el("b", { className: figure.length > 20 || /\S{9}/.test(figure) ? "long" : "" }, figure),
      el("small", {}, caption));
  return el("div", { className: "tiles" }, ...headlines.map(tile));
}

/** Three digits and a unit. A string is a formula, and null is unknown. */
const scaled = (units) => (amount) => {
  if (typeof amount !== "number") return amount ?? "unknown";
  const rounded = Number(amount.toPrecision(3));
  const power = Math.min(Math.max(Math.floor(Math.log10(rounded) / 3), 0), units.length - 1);
  return `${Number((rounded / 1000 ** power).toPrecision(3))}${units[power]}`;
};
const count = scaled(["", " k", " M", " G", " T", " P"]);
const size = scaled([" B", " kB", " MB", " GB", " TB", " PB"]);
const nanoseconds = scaled([" ns", " \u00b5s", " ms", " s"]);
const duration = (ms) => nanoseconds(ms === null ? null : ms * 1e6);
const percent = (share) => (share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`);
const whole = (number) => number.toLocaleString("en");

/** Marks the figures of a row that holds something which could not be counted. */
const atLeast = (show) => (amount, { isPartial }) =>
  !isPartial ? show(amount) : amount ? `at least ${show(amount)}` : "unknown";

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const most = (items, of) => items.reduce((best, item) => Math.max(best, of(item)), -Infinity);
const least = (items, of) => -most(items, (item) => -of(item));
const add = (map, key, amount) => map.set(key, (map.get(key) ?? 0) + amount);
const ranked = (map) => [...map].sort((a, b) => b[1] - a[1]);

const COLOURS = 7;
const colour = (rank) => (rank >= 0 && rank < COLOURS ? `var(--c${rank})` : "var(--other)");

function legend(entries) {
  const entry = ([label, fill]) =>
    el("span", {}, el("i", { style: `background:${fill}` }), label);
  return el("div", { className: "legend" }, ...entries.map(entry));
}

/** A bar in a `.bars` box. `left` and `width` are shares of the box. A bar with a label is a button. */
function bar(label, fill, left, width, top = 0) {
  const style = `left:${100 * left}%;width:${100 * width}%;top:${top}px;background:${fill}`;
  return label ? el("button", { style, ariaLabel: label }, width * main.clientWidth > 36 ? label : "") : el("span", { style });
}

/** Rows of bars. Each row is its title, and then its bars. */
const lanes = (rows) =>
  el("div", { className: "lanes" }, ...rows.flatMap(([title, ...bars]) => [soft(title), el("div", { className: "bars" }, ...bars)]));

function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}
