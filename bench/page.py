"""How the web page feels on 1,000 clusters of a million documents: `python -m bench.page`."""

import io
import shutil
import tempfile
import time

import numpy as np
from bench.service import Service, wait_until
from playwright.sync_api import sync_playwright

N_DOCUMENTS, N_CLUSTERS, N_COLUMNS = 1_000_000, 1000, 16

# The time from one frame to the next, while each begins with this action.
FRAMES = """async () => {
    const canvas = document.querySelector("canvas");
    const frame = () => new Promise(requestAnimationFrame);
    const gaps = [];
    for (let step = 0; step < 40; step++) {
        await frame();
        const start = performance.now();
        ACTION;
        await frame();
        gaps.push(performance.now() - start);
    }
    return gaps;
}"""
ACTIONS = {
    "zooming the map": """canvas.dispatchEvent(
        new WheelEvent("wheel", {deltaY: step % 2 ? 40 : -40, clientX: 700, clientY: 450}))""",
    "sorting the list": 'document.querySelectorAll("th button")[step % 3].click()',
    "opening a cluster": 'document.querySelectorAll("tbody tr")[step].click()',
}


def fit_mixture(service):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((N_DOCUMENTS, N_COLUMNS), np.float32) / 4
    rows += rng.normal(size=(N_CLUSTERS, N_COLUMNS))[rng.integers(N_CLUSTERS, size=N_DOCUMENTS)]
    np.save(buffer := io.BytesIO(), rows)
    corpus = service.upload(buffer.getvalue(), "application/x-npy")
    model = service.fit(corpus=corpus["id"], n_clusters=N_CLUSTERS)
    wait_until(lambda: service.get(model)["index"] == "ready")
    return model


def measure(page, url):
    for visit in ("first", "second"):
        page.goto("about:blank")
        start = time.perf_counter()
        page.goto(url)
        for name, selector in [("list", "tbody tr"), ("map", "canvas")]:
            page.wait_for_function(f"() => document.querySelector('{selector}')")
            print(f"{visit} visit, until the {name}: {time.perf_counter() - start:.2f} s")
    for name, action in ACTIONS.items():
        gaps = page.evaluate(FRAMES.replace("ACTION", action))
        print(f"{name}: median frame {np.median(gaps):.0f} ms, longest {max(gaps):.0f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder, Service(folder) as service:
        model = fit_mixture(service)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            measure(page, f"{service.url}/#{model.removeprefix('/v1')}")


if __name__ == "__main__":
    main()
