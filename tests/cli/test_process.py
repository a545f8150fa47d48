"""The command as a process of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from bench.service import SPHERULE

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "rich", "httpx"}),
        (["examples/tickets.csv"], {"sklearn", "fastapi", "redis", "httpx"}),
    ],
)
def test_it_loads_only_what_it_needs(arguments, unwanted):
    command = [sys.executable, "-X", "importtime", *SPHERULE[1:], "cluster", *arguments]
    log = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stderr
    loaded = set(re.findall(r"\| +(\w+)", log))
    assert "typer" in loaded
    assert not loaded & unwanted


def test_the_manual_runs_as_written(service, tmp_path):
    page = (ROOT / "docs/reference/cli.md").read_text()
    page = page.replace("http://127.0.0.1:8000", service.url)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    first, *_, last = [
        subprocess.check_output(
            ["bash", "-euo", "pipefail", "-c", block],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "SPHERULE_URL": service.url, "no_proxy": "127.0.0.1"},
            text=True,
        )
        for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    ]
    assert f"```text\n{first}```" in page
    assert len((tmp_path / "labels.csv").read_text().splitlines()) == 25
    assert len((tmp_path / "review.jsonl").read_text().splitlines()) == 6
    assert json.loads((tmp_path / "model.json").read_text())["clusters"]
    assert re.search(r"^job_\w+ .* fit +succeeded +model_", last, re.MULTILINE)
    assert re.search(r"^model_\w+ .* 3 +tickets.csv$", last, re.MULTILINE)
    assert re.search(r"parcel.*  My parcel is late$", last, re.MULTILINE)
    assert "password" in last.splitlines()[-3]
