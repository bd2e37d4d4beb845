// What a table's search box means.

/**
 * A test of rows, and words that say how the query was read. A row must meet every term:
 * `column:text` looks in one column, a word that is a whole op type means that type and no other,
 * and any other word is looked for in every column of text. Only a term with capitals minds their
 * case. Op types never do, nor their underscores, as formats spell one op `BatchNorm` and `batch_norm`.
 */
function parseSearch(query, rows, columns) {
  const texts = columns.filter((column) => !column.show);
  const ops = new Set(rows.map((row) => row.op?.toLowerCase()));
  const plain = (op) => op.toLowerCase().replaceAll("_", "");

  function contains(word, searched, subject) {
    const cased = word === word.toLowerCase() ? (text) => text.toLowerCase() : (text) => text;
    const part = plain(word) || word;
    const isIn = (row, { key, under, hasOps }) => (hasOps || key === "op") && plain(row[key] ?? "").includes(part)
      || cased(row[key] ?? "").includes(word) || cased(row[under] ?? "").includes(word);
    return { words: `${subject} contains '${word}'`, test: (row) => searched.some((column) => isIn(row, column)) };
  }

  const terms = query.split(/\s+/).filter(Boolean).map((term) => {
    const [, field, rest] = term.match(/^(\w+):(.+)/) ?? [];
    const column = texts.find(({ key, label }) => [key, label.toLowerCase()].includes(field?.toLowerCase()));
    const word = column ? rest : term;
    if ((!column || column.key === "op") && ops.has(word.toLowerCase())) {
      return { words: `op is ${word}`, test: (row) => row.op?.toLowerCase() === word.toLowerCase() };
    }
    return column ? contains(word, [column], field) : contains(word, texts, "text");
  });
  return { test: (row) => terms.every(({ test }) => test(row)), words: terms.map(({ words }) => words).join(" and ") };
}
