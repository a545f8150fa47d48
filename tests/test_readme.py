"""The README's commands, run as they are written."""

import json
import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def check_tour(url):
    """Run the first block of curl commands against a service, and hold it to the block after."""
    place = next(place for place, (_, block) in enumerate(BLOCKS) if "curl" in block)
    commands = BLOCKS[place][1].replace("http://127.0.0.1:8000", url)
    output = subprocess.check_output(
        ["bash", "-euo", "pipefail", "-c", commands],
        cwd=ROOT,
        env=os.environ | {"no_proxy": "127.0.0.1"},
        text=True,
    )
    clusters, assigned, found = json.loads("[" + re.sub(r"}\s*{", "},{", output) + "]")

    labels = {cluster["label"] for cluster in clusters["items"]}
    assert labels == set(BLOCKS[place + 1][1].splitlines())
    assert [cluster["size"] for cluster in clusters["items"]] == [8, 8, 8]
    assert "parcel" in assigned["assignments"][0]["label"]
    tickets = map(json.loads, (ROOT / "examples/tickets.jsonl").read_text().splitlines())
    texts = {ticket["id"]: ticket["text"] for ticket in tickets}
    [hits] = found["results"]
    assert len(hits) == 3
    assert "reset" in texts[hits[0]["id"]]


def test_the_tour_ends_in_the_clusters_that_it_shows(service):
    check_tour(service.url)
