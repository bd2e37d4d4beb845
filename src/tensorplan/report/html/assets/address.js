// What the reader has chosen lives after the # of the page's address, so that Back and reload keep it.

const address = {
  watchers: [],
  fields: () => new URLSearchParams(location.hash.slice(1)),
  get: (key) => address.fields().get(key),

  /** A null removes its key. Typing replaces the entry in the history, where a click adds one. */
  set(changes, { isTyped = false } = {}) {
    const fields = address.fields();
    for (const [key, value] of Object.entries(changes)) value === null ? fields.delete(key) : fields.set(key, value);
    history[isTyped ? "replaceState" : "pushState"](null, "", `#${fields}`);
    address.notify();
  },

  /** Calls `react` with the values of `keys` now, and whenever one of them changes. */
  watch(keys, react) {
    let last;
    const watcher = () => {
      const values = keys.map(address.get);
      if (last === (last = JSON.stringify(values))) return;
      react(...values);
    };
    address.watchers.push(watcher);
    watcher();
  },

  notify: () => address.watchers.forEach((watcher) => watcher()),
};
addEventListener("popstate", address.notify);
