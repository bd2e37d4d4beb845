"""Reading a page in the browser."""


def column(page, section, label):
    """The first line of each cell under a heading."""
    cells = page.locator(f'#{section} td[data-label="{label}"]')
    return [cell.partition("\n")[0] for cell in cells.all_inner_texts()]


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")


def tips(page, marks):
    """What each of these marks in a plot says when it has the focus."""
    page.wait_for_selector(marks, state="attached")
    script = "(all) => all.map((mark) => (mark.focus(), tip.textContent))"
    return page.locator(marks).evaluate_all(script)


def on_a_phone(page):
    """Narrows the window, and checks that no text leaves it and that no word is split."""
    page.set_viewport_size({"width": 390, "height": 700})
    page.wait_for_function(
        "() => [...document.querySelectorAll('.plot svg')].every((svg) => svg.clientWidth < 390)"
    )
    assert page.evaluate(_MISPLACED_WORDS) == []
    return page


def is_on_screen(locator):
    box = locator.bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= locator.page.viewport_size["height"]


_MISPLACED_WORDS = r"""() => {
  const [texts, found] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), []];
  while (texts.nextNode()) {
    if (texts.currentNode.parentElement.closest(".bars")) continue;  // whose labels are clipped
    for (const { 0: word, index } of texts.currentNode.data.matchAll(/--[\w-]+|[a-z\d]+/gi)) {
      const range = new Range();
      range.setStart(texts.currentNode, index);
      range.setEnd(texts.currentNode, index + word.length);
      const boxes = [...range.getClientRects()];
      if (boxes.length > 1 || boxes[0]?.right > innerWidth || boxes[0]?.left < 0) found.push(word);
    }
  }
  return found;
}"""
