"""Reading a page in the browser."""


def column(page, section, label):
    """The first line of each cell under a heading."""
    cells = page.locator(f'#{section} td[data-label="{label}"]')
    return [cell.partition("\n")[0] for cell in cells.all_inner_texts()]


def focused(page):
    return page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent")
