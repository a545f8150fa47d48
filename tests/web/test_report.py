from playwright.sync_api import expect
from tests.web.support import DOCUMENTS, MARKUP, expect_sizes, panel, press, rows

from spherule.web import render_report


def open_report(page, folder, data):
    (path := folder / "report.html").write_text(render_report(data), "utf-8")
    page.goto(path.as_uri())
    return path


def cluster(number, size, label):
    return {"cluster": number, "size": size, "label": label, "terms": [label], "cohesion": 0.5}


def member(name, number, text):
    return {"id": str(name), "cluster": number, "similarity": 0.5, "text": text}


def test_a_report_shows_the_replies_of_the_api_and_asks_for_nothing(page, service, tmp_path):
    model, asked = service.fit(documents=DOCUMENTS, n_clusters=3), []
    data = {
        "model": service.get(model),
        "clusters": list(service.items(f"{model}/clusters")),
        "map": service.get(f"{model}/map"),
        "assignments": service.items(f"{model}/assignments", include="text"),
    }
    page.on("request", lambda request: asked.append(request.url))
    path = open_report(page, tmp_path, data)
    expect_sizes(page, [30, 20, 10])
    expect(page.locator("canvas")).to_be_visible()
    rows(page).last.click()
    members = panel(page).locator(".documents").last.locator("li")
    expect(members).to_contain_text(["password login reset"] * 10)
    expect(page.get_by_role("button", name="Rename")).to_have_count(0)
    assert asked == [path.as_uri()]


def test_users_text_stays_text_on_the_map_and_beside_it(page, tmp_path):
    data = {
        "title": f"</title>{MARKUP}",
        "model": {"warnings": [MARKUP]},
        "clusters": [cluster(41, 1, MARKUP)],
        "map": {
            "clusters": [{"cluster": 41, "x": 0, "y": 0, "radius": 1}],
            "documents": [{"id": MARKUP, "cluster": 41, "x": 0, "y": 0}],
        },
        "assignments": [member(MARKUP, 41, f"日本語 {MARKUP}"), member("empty", None, "")],
    }
    open_report(page, tmp_path, data)
    expect(page).to_have_title(f"</title>{MARKUP} · spherule")
    expect(page.locator(".warning")).to_have_text(MARKUP)
    page.locator("canvas").hover()
    expect(page.locator(".tip p")).to_have_text(f"日本語 {MARKUP}")
    page.locator("canvas").click()
    expect(panel(page).get_by_role("heading", level=2)).to_have_text(MARKUP)
    expect(panel(page).locator(".documents p")).to_have_text(f"日本語 {MARKUP}")
    expect(page.locator("img, b")).to_have_count(0)


def test_a_large_model_makes_a_bounded_report_and_list(page, tmp_path):
    data = {
        "clusters": [cluster(number, 200, f"topic {number}") for number in range(1000)],
        "assignments": (member(row, row % 1000, "word " * 200) for row in range(200_000)),
    }
    assert open_report(page, tmp_path, data).stat().st_size < 3_000_000
    expect(rows(page)).to_have_count(100)
    press(page, "Show more (900 left)")
    expect(rows(page)).to_have_count(200)
    page.get_by_label("Filter the clusters").fill("topic 999")
    rows(page).click()
    expect(panel(page).locator(".documents li")).to_have_count(5)
