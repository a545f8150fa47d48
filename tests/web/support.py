from playwright.sync_api import expect

MARKUP = '</script><!--<img src=x onerror="document.title=1"><b>$data &amp; bold</b>'
SUBJECTS = {
    "card": ("card payment declined", 30),
    "parcel": ("parcel delivery late", 20),
    "password": ("password login reset", 10),
}
WORDS = ["today", "twice", "abroad", "online", "urgent", "weekend", "morning"]
DOCUMENTS = [
    {"id": f"{name}/{number}", "text": f"{text} {WORDS[number % len(WORDS)]}"}
    for name, (text, size) in SUBJECTS.items()
    for number in range(size)
]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def rows(page):
    return page.locator("tbody tr")


def expect_sizes(page, sizes):
    expect(page.locator("td.size")).to_have_text([str(size) for size in sizes])


def panel(page):
    return page.get_by_role("complementary", name="Details")


def drawing(page):
    """The map's pixels, once the frame that was asked for is painted."""
    return page.locator("canvas").evaluate(
        """async (canvas) => {
            for (const _ of [1, 2]) await new Promise(requestAnimationFrame);
            return canvas.toDataURL();
        }"""
    )
