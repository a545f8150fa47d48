import csv
import os

import pytest
from bench.service import Service
from playwright.sync_api import expect
from tests.service.support import assert_problem, npy, random_rows
from tests.web.support import DOCUMENTS, MARKUP, drawing, expect_sizes, panel, press, rows

TICKETS_CSV = "id,text\n" + "".join(f"{item['id']},{item['text']}\n" for item in DOCUMENTS)


@pytest.fixture(scope="module")
def model(service):
    return service.fit(documents=DOCUMENTS, n_clusters=3)


def visit(page, service, path):
    page.goto(f"{service.url}/#{path.removeprefix('/v1')}")


def choose(page, name, content, n_clusters=""):
    page.get_by_label("Number of clusters").fill(str(n_clusters))
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    page.get_by_label("Drop a file").set_input_files(file)


def search(page, text):
    page.get_by_label("Type a text").fill(text)
    page.keyboard.press("Enter")


def rename(page, label):
    press(page, "Rename")
    page.get_by_label("Name", exact=True).fill(label)
    page.keyboard.press("Enter")
    expect(panel(page).get_by_role("heading", level=2)).to_have_text(label)


def drop(page, path):
    """As from a file manager, through the browser's own input handling."""
    box = page.locator(".drop strong").bounding_box()
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        event = {"type": step, "x": box["x"], "y": box["y"], "data": data}
        devtools.send("Input.dispatchDragEvent", event)


def test_from_upload_to_search_and_labels(page, service, tmp_path):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, service, "/")
    (path := tmp_path / "tickets.csv").write_text(TICKETS_CSV)
    page.get_by_label("Number of clusters").fill("3")
    drop(page, path)
    expect_sizes(page, [30, 20, 10])
    expect(page.locator("canvas")).to_be_visible()

    rows(page).nth(1).click()
    expect(panel(page).locator(".chips")).to_contain_text("parcel")
    rename(page, "Late parcels")
    page.reload()
    expect(rows(page).nth(1)).to_contain_text("Late parcels")

    search(page, "my delivery is late")
    expect(panel(page).locator(".ranking")).to_contain_text("Late parcels")
    expect(panel(page).locator(".documents li")).to_contain_text(["parcel delivery late"] * 10)
    search(page, "zzzz")
    expect(panel(page)).to_contain_text("knows no term")

    with page.expect_download() as download:
        press(page, "Download labels")
    assert download.value.suggested_filename == "tickets-labels.csv"
    table = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in table] == [item["id"] for item in DOCUMENTS]
    assert {row["label"] for row in table if "parcel" in row["id"]} == {"Late parcels"}

    page.get_by_role("link", name="Files and models").click()
    page.get_by_role("link", name="tickets.csv").first.click()
    panel(page).get_by_label("Number of clusters").fill("1")
    press(page, "Cluster again")
    expect_sizes(page, [60])
    assert all(url.removeprefix("blob:").startswith(service.url) for url in asked)


def test_a_refusal_names_its_cause_and_can_be_mended(page, service):
    visit(page, service, "/")
    choose(page, "mended.csv", TICKETS_CSV.encode(), 500)
    expect(page.get_by_role("alert")).to_contain_text("500")
    assert "mended.csv" not in [corpus["name"] for corpus in service.items("/v1/corpora")]
    page.get_by_label("Number of clusters").fill("")
    press(page, "Try again")
    expect(page.get_by_text("60 documents in")).to_be_visible()

    visit(page, service, "/models/absent")
    expect(page.get_by_role("alert")).to_contain_text("absent")


def test_a_file_that_is_mended_on_disk_can_be_dropped_again(page, service, tmp_path):
    visit(page, service, "/")
    (path := tmp_path / "edited.csv").write_text("id,text\n1,late parcel\n1,lost card\n")
    drop(page, path)
    expect(page.get_by_role("alert")).to_be_visible()
    path.write_text(TICKETS_CSV)
    os.utime(path, (1e9, 1e9))
    press(page, "Try again")
    expect(page.get_by_role("alert")).to_contain_text("changed on disk")
    drop(page, path)
    expect(page.get_by_text("60 documents in")).to_be_visible()


def test_a_failed_job_says_why(page, service):
    job = service.post("/v1/jobs", documents=["the of", "!!!"], n_clusters=2)
    visit(page, service, f"/jobs/{job['id']}")
    expect(page.get_by_role("alert")).to_have_text(service.wait(job)["error"]["detail"])


def test_a_running_job_shows_its_cost_curve(page, service):
    """The job is real, but is shown as it stood midway, a moment too short to catch."""
    job = service.wait(service.post("/v1/jobs", documents=DOCUMENTS, n_clusters=3))
    progress = job["progress"] | {"stage": "refining", "fraction": 0.5, "history": [9, 6, 5]}
    midway = job | {"status": "running", "model": None, "progress": progress}
    page.route("**/v1/jobs/*", lambda route: route.fulfill(json=midway))
    visit(page, service, f"/jobs/{job['id']}")
    expect(page.get_by_role("status")).to_contain_text("Refining")
    expect(page.get_by_role("figure")).to_have_text("Cost from 9 to 5")
    page.unroute_all(behavior="ignoreErrors")
    expect_sizes(page, [30, 20, 10])


def test_vectors_are_explored_by_similar_documents(page, service):
    visit(page, service, "/")
    choose(page, "vectors.npy", npy(random_rows(200, 8)), 4)
    rows(page).first.click()
    press(page, "Similar")
    expect(panel(page)).to_contain_text("Similar to #")
    expect(panel(page).locator(".documents li")).to_have_count(10)
    expect(page.get_by_role("search")).to_have_count(0)


def test_the_list_sorts_filters_and_pages_by_keyboard(page, service, model):
    visit(page, service, model)
    page.get_by_label("Filter the clusters").focus()
    page.keyboard.type("PASSW")
    expect_sizes(page, [10])
    for key in ("Escape", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect_sizes(page, [10, 20, 30])
    for key in ("Tab", "Tab", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("tr[aria-current] .size")).to_have_text("30")
    members = panel(page).locator(".documents").last.locator("li")
    expect(members).to_have_count(20)
    page.get_by_role("button", name="Show more").press("Enter")
    expect(members).to_have_count(30)


def test_the_map_zooms_and_follows_the_theme(page, service, model):
    visit(page, service, model)
    whole = drawing(page)
    page.locator("canvas").press("+")
    assert drawing(page) != whole
    press(page, "Show the whole map")
    assert drawing(page) == whole
    page.emulate_media(color_scheme="dark")
    expect(page.locator("canvas")).not_to_have_css("background-color", "rgb(255, 255, 255)")
    assert drawing(page) != whole


def test_users_text_stays_text_and_fits_a_phone(page, service):
    long_word = "x" * 300
    documents = [
        {"id": f"{MARKUP}{number}", "text": f"{MARKUP} {long_word} {item['text']}"}
        for number, item in enumerate(DOCUMENTS)
    ]
    corpus = service.post("/v1/corpora?name=<b>name</b>", documents=documents)
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, service, service.fit(corpus=corpus["id"], n_clusters=3))
    rows(page).first.click()
    expect(panel(page).get_by_role("heading", level=2)).to_be_in_viewport()
    press(page, "More")
    expect(panel(page).locator(".documents p").first).to_contain_text("card payment")
    rename(page, MARKUP)
    search(page, MARKUP)
    expect(panel(page).locator(".documents li").first).to_contain_text(MARKUP)
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>name</b>")
    expect(page.locator("img, b")).to_have_count(0)
    assert page.locator("html").evaluate("(html) => html.scrollWidth") == 360


def test_it_asks_for_the_key_until_it_has_the_right_one(page, tmp_path):
    keys = {"SPHERULE_API_KEY": "the-key-to-everything", "SPHERULE_QUERY_KEY": "a-key-for-queries"}
    with Service(tmp_path, "--workers", "0", **keys) as guarded:
        visit(page, guarded, "/")
        for key, outcome in [
            ("mistyped", "That is not the key."),
            (keys["SPHERULE_QUERY_KEY"], "can only assign and search"),
            (keys["SPHERULE_API_KEY"], "Drop a file here"),
        ]:
            page.get_by_label("Key", exact=True).fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text(outcome)).to_be_visible()
        page.reload()
        choose(page, "tickets.csv", TICKETS_CSV.encode())
        expect(page.get_by_role("status")).to_contain_text("Waiting for a worker")
        press(page, "Cancel")
        expect(page.get_by_role("alert")).to_contain_text("canceled")


def test_the_page_comes_with_a_strict_policy_and_only_its_own_files(service):
    policy = service.http.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy
    assert_problem(service.http.get("/static/__init__.py"), 404, "not_found", "__init__.py")
