"""Reads a page as a user does. Every check waits until the page shows what is expected."""


def expect(target):
    from playwright.sync_api import expect as playwright_expect

    return playwright_expect(target)


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def box(page, label):
    """A flame graph's box. Its label is `name, time, share`."""
    return page.locator(".flame").get_by_role("button", name=label, exact=True)


def table(page, label):
    return page.get_by_role("table", name=label, exact=True)


def expect_row(page, label, cells):
    """The table's row that starts with the first of the cells has them all."""
    row = table(page, label).locator("tbody tr").filter(has=page.get_by_text(cells[0], exact=True))
    expect(row.locator("td")).to_have_text(cells)


def expect_column(page, label, number, cells):
    expect(table(page, label).locator(f"tbody td:nth-child({number})")).to_have_text(cells)


def point_at(page, locator, share, y=8):
    locator.scroll_into_view_if_needed()
    bounds = locator.bounding_box()
    page.mouse.move(bounds["x"] + share * bounds["width"], bounds["y"] + y)


def type_range(page, start_seconds, end_seconds):
    for label, seconds in (("To", end_seconds), ("From", start_seconds)):
        field = page.get_by_role("spinbutton", name=label)
        field.fill(str(seconds))
        field.press("Enter")
        # The fields are drawn again from the new range, which has to happen before the next is filled in.
        page.evaluate("new Promise(requestAnimationFrame)")


def colour_of(page, name):
    """A colour of the style sheet, as [r, g, b]."""
    text = page.evaluate("name => getComputedStyle(document.body).getPropertyValue(`--${name}`)", name)
    return list(bytes.fromhex(text.removeprefix("#")))


def pixel(canvas, x_share, y_share):
    return canvas.evaluate(
        """(canvas, [x, y]) => [...canvas.getContext("2d")
            .getImageData(x * canvas.width, y * canvas.height, 1, 1).data.slice(0, 3)]""",
        [x_share, y_share],
    )
