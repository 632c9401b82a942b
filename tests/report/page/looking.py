"""Reads a page as a user does. Every check waits until the page shows what is expected."""


def expect(target):
    from playwright.sync_api import expect as playwright_expect

    return playwright_expect(target)


def press_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_measure(page, name):
    press_button(page.get_by_role("group", name="Measure"), name)


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def box(page, label):
    """A flame graph's box. Its label is `name, time, share`."""
    return page.locator(".flame").get_by_role("button", name=label, exact=True)


def table(page, label):
    return page.get_by_role("table", name=label, exact=True)


def expect_row(page, label, cells, name=None):
    """The table's row with that name, which is the first of the cells unless given, has them all."""
    row = table(page, label).locator("tbody tr").filter(has=page.get_by_text(name or cells[0], exact=True))
    expect(row.locator("td")).to_have_text(cells)


def expect_column(page, label, number, cells):
    expect(table(page, label).locator(f"tbody td:nth-child({number})")).to_have_text(cells)


def point_at(page, locator, share, y=8):
    locator.scroll_into_view_if_needed()
    bounds = locator.bounding_box()
    page.mouse.move(bounds["x"] + share * bounds["width"], bounds["y"] + y)


def field(page, label):
    return page.get_by_role("spinbutton", name=label, exact=True)


def type_range(page, start_seconds, end_seconds):
    field(page, "From").fill(str(start_seconds))
    field(page, "To").fill(str(end_seconds))
    field(page, "To").press("Enter")


def expect_selected(page, *texts):
    expect(page.locator(".chip span")).to_have_text(list(texts))


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).first.click()


def own_lines(page):
    return table(page, "Your own lines").locator("tbody tr")


def expect_marked(page, text):
    """The source line is the one marked, in view, and has the focus."""
    marked = page.locator(".listing .marked")
    expect(marked.locator("code")).to_have_text(text)
    expect(marked.locator("code")).to_be_in_viewport()
    expect(marked).to_be_focused()


def lane(page, title):
    return page.locator(".lane", has_text=title).locator("canvas").first


def click_bar(page, title, share, row):
    point_at(page, lane(page, title), share, y=17 * row + 8)
    page.mouse.down()
    page.mouse.up()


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
