// What a table's search box means.

/**
 * A test of rows, and words that say how the query was read. A row must meet every term:
 * `column:text` looks in one column, a word that is an op type means that type and no other, and
 * any other word is looked for in every column of text. Only a term with capitals minds their case.
 */
function parseSearch(query, rows, columns) {
  const texts = columns.filter((column) => !column.show);
  const ops = new Set(rows.map((row) => row.op?.toLowerCase()));
  const isOp = (word) => ({ words: `op is ${word}`, test: (row) => row.op?.toLowerCase() === word.toLowerCase() });

  function contains(word, searched, subject) {
    const cased = word === word.toLowerCase() ? (text) => text.toLowerCase() : (text) => text;
    const keys = searched.flatMap(({ key, under }) => [key, under]);
    return { words: `${subject} contains '${word}'`, test: (row) => keys.some((key) => cased(row[key] ?? "").includes(word)) };
  }

  const terms = query.split(/\s+/).filter(Boolean).map((term) => {
    const [, field, word] = term.match(/^(\w+):(.+)/) ?? [];
    const column = texts.find(({ key, label }) => [key, label.toLowerCase()].includes(field?.toLowerCase()));
    if (column) return column.key === "op" ? isOp(word) : contains(word, [column], field);
    return ops.has(term.toLowerCase()) ? isOp(term) : contains(term, texts.filter(({ key }) => key !== "op"), "text");
  });
  return { test: (row) => terms.every(({ test }) => test(row)), words: terms.map(({ words }) => words).join(" and ") };
}
