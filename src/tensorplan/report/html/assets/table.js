// A table that sorts and searches. It draws one page of rows, so its size does not slow it.

const RESULT_PIXELS = 300; // from a search box to the end of its first rows, on a phone
const SHORT_CELL = 24; // characters that are kept on one line
const collator = new Intl.Collator("en", { numeric: true });
const formulaSizes = new Map(data.formulaSizes);

/** Formulas are ordered by their size at typical dims. Unknowns come last in either direction. */
function compareCells(a, b, direction) {
  if (a == null || b == null) return (a == null) - (b == null);
  const [x, y] = [formulaSizes.get(a) ?? a, formulaSizes.get(b) ?? b];
  return direction * (typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y));
}

/**
 * `id` names the table's search and order in the address. Columns are `{label, key, show, under, open, hasOps}`:
 * `show(value, row)` formats a figure, `under` is the key of a second line, `open(row)` gives what
 * a click on the cell does, if anything, and `hasOps` says that its text holds op types.
 */
function table(id, allRows, columns, { sortBy: usualKey = null, pageRows = 25, isHighlighted = () => false } = {}) {
  let [rows, page, sortBy, direction] = [allRows, 0, usualKey, -1];
  const oninput = () => {
    address.set({ [id]: search.value || null }, { replaces: true });
    reveal(above, RESULT_PIXELS);
  };
  const example = columns.some(({ key }) => key === "op") ? "Search, as in Mul or name:proj" : "Search";
  const search = el("input", { type: "search", placeholder: example, ariaLabel: `Search ${id}`, oninput });
  const filter = el("span");
  const body = el("tbody");
  const status = el("span", { className: "soft", role: "status" });
  const turn = (label, step) => el("button", { onclick: (event) => event.target.ariaDisabled === "true" || (draw(page + step), reveal(above, 0)) }, label);
  const [previous, next] = [turn("Previous", -1), turn("Next", 1)];
  const heads = columns.map((column) =>
    el("th", { className: column.show ? "figure" : "" }, el("button", { onclick: () => sort(column) }, column.label)));

  function sort(column) {
    const isDescending = sortBy === column.key ? direction > 0 : Boolean(column.show);
    address.set({ [`${id}.sort`]: `${isDescending ? "-" : ""}${column.key}` }, { replaces: true });
  }

  function cell(row, { label, key, show, under, open }) {
    const [shown, onclick] = [row[key] === undefined ? "" : show ? show(row[key], row) : row[key] ?? "", open?.(row)];
    const element = el("td", { className: show ? "figure" : "" }, onclick ? link(shown, onclick) : shown);
    if (row[under]) element.append(el("small", {}, row[under]));
    element.classList.toggle("short", element.textContent.length <= SHORT_CELL);
    element.dataset.label = label;
    return element;
  }

  function draw(wanted) {
    page = wanted;
    const { test, words } = parseSearch(search.value, allRows, columns);
    const found = rows.filter(test);
    if (sortBy) found.sort((a, b) => compareCells(a[sortBy], b[sortBy], direction));
    const first = page * pageRows;
    const shown = found.slice(first, first + pageRows);
    body.replaceChildren(...shown.map((row) => el("tr", { ariaCurrent: isHighlighted(row) || null }, ...columns.map((column) => cell(row, column)))));
    heads.forEach((head, i) => (head.ariaSort = columns[i].key !== sortBy ? null : direction < 0 ? "descending" : "ascending"));
    const range = found.length ? `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(found.length)}` : "No rows";
    status.textContent = words ? `${range} whose ${words}` : range;
    below.hidden = found.length <= pageRows;
    previous.ariaDisabled = page === 0; // a disabled button would lose the focus
    next.ariaDisabled = first + pageRows >= found.length;
  }

  const isShort = allRows.length <= pageRows && !columns.some(({ key }) => key === "op");
  const grid = el("div", { className: "scroll" }, el("table", {}, el("thead", {}, el("tr", {}, ...heads)), body));
  const [above, below] = [[search, filter, status], [previous, next]].map((parts) => el("div", { className: "controls" }, ...parts));
  address.watch([id, `${id}.sort`], (query, order) => {
    const column = columns.find(({ key }) => key === order?.replace(/^-/, ""));
    [sortBy, direction] = column ? [column.key, order.startsWith("-") ? -1 : 1] : [usualKey, -1];
    search.value = query ?? "";
    draw(0);
  });
  return {
    element: isShort ? grid : el("div", {}, above, grid, below),

    highlight(test) {
      isHighlighted = test;
      draw(page);
    },

    /** Shows only `subset`, under a button that says why and removes `keys` from the address. */
    narrowTo(subset, reason, keys) {
      const clear = () => {
        address.set(Object.fromEntries(keys.map((key) => [key, null])));
        search.focus();
      };
      rows = subset ?? allRows;
      filter.replaceChildren(subset ? el("button", { className: "filter", title: "Clear this filter", onclick: clear }, `Only ${reason} \u00d7`) : "");
      draw(0);
    },
  };
}
