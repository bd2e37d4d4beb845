// What the reader has chosen lives after the # of the page's address, so that Back and reload keep it.

const address = {
  watchers: [],
  hasClickMoved: false, // the last click added a step
  fields: () => new URLSearchParams(location.hash.slice(1)),
  get: (key) => address.fields().get(key),

  /** A null removes its key. A change is one step of the history, unless it `replaces` the last, as typing does. */
  set(changes, { replaces = false } = {}) {
    const fields = address.fields();
    for (const [key, value] of Object.entries(changes)) value === null ? fields.delete(key) : fields.set(key, value);
    if (`${fields}` === `${address.fields()}`) return;
    history[replaces ? "replaceState" : "pushState"](null, "", `#${fields}`);
    address.hasClickMoved ||= !replaces;
    address.notify();
  },

  /** Calls `react` with the values of `keys` now, and whenever one of them changes. */
  watch(keys, react) {
    let last;
    const watcher = () => {
      const values = keys.map(address.get);
      if (last === JSON.stringify(values)) return;
      last = JSON.stringify(values);
      react(...values);
    };
    address.watchers.push(watcher);
    watcher();
  },

  notify: () => address.watchers.forEach((watcher) => watcher()),
};
addEventListener("popstate", address.notify);

// The second half of a double click would land on whatever the first has put under the pointer.
for (const type of ["mousedown", "click"]) {
  addEventListener(type, (event) => {
    if (event.detail > 1 && address.hasClickMoved) {
      event.preventDefault();
      event.stopPropagation();
    }
    if (type === "click") address.hasClickMoved = false;
  }, { capture: true });
}
