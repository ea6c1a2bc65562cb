"""Actions on an open report."""


def seek_to(page, time_s):
    page.get_by_role("slider", name="Time").fill(str(time_s))


def get_playback_time_s(page):
    return float(page.locator("#slider").input_value())


def get_rows(page, selector):
    """Return the text of each cell in the rows below `selector`."""
    script = r"rows => rows.map(row => [...row.cells].map(cell => cell.textContent.replaceAll('\u00a0', ' ')))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def get_node_rows(page):
    return get_rows(page, "#nodes")


def find_clipped_elements(page):
    """Return the start of the text of each table, cell or page that is wider than its box."""
    script = """elements => elements
        .filter(element => element.scrollWidth > element.clientWidth)
        .map(element => element.textContent.slice(0, 50))"""
    return page.locator("html, .table, .scroller, th, td").evaluate_all(script)
