"""The manual's examples run, its links lead somewhere, and its reference follows the code."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from spherule.options import ModelOptions

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]


def values_of(schema):
    if "anyOf" in schema:
        return ", ".join(values_of(each) for each in schema["anyOf"] if each["type"] != "null")
    if names := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{name}`" for name in names)
    return schema["type"]


def options_page():
    lines = [
        "# Fit options\n",
        "An option has the same name in Python and in JSON. The command line uses dashes.",
        "The [estimators](fit.md) default to 8 clusters and a fresh seed, and do not have",
        "`features` or the options below it.",
        "`scripts/generate` writes this page.\n",
        "| Option | Values | Default | Meaning |\n|---|---|---|---|",
    ]
    for name, schema in ModelOptions.model_json_schema()["properties"].items():
        default = "" if schema["default"] is None else f"`{json.dumps(schema['default'])}`"
        meaning = " ".join(schema["description"].split())
        lines.append(f"| `{name}` | {values_of(schema)} | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_up_to_date():
    page = (ROOT / "docs/reference/options.md").read_text()
    assert page == options_page(), "Run scripts/generate."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text()):
        assert anchor in anchors_in(page.parent / target if target else page), target


def test_the_architecture_names_files_and_functions_that_exist():
    text = " ".join((ROOT / "docs/architecture.md").read_text().split())
    roots = [ROOT / root for root in (".", "src/spherule", "src/spherule/service", "app", "worker")]
    mentions = re.findall(r"(?:`(?:\w+\.)?(\w+)` in )?`([\w/]+(?:/|\.py|\.js))`", text)
    assert len(mentions) > 50
    for name, path in mentions:
        [found, *_] = [root / path for root in roots if (root / path).exists()] or [None]
        assert found, path
        assert (
            not name or name in (found / "__init__.py" if found.is_dir() else found).read_text()
        ), name


def examples_in(page, language="python"):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize(
    "page",
    [
        "guides/ml.md",
        *(f"reference/{name}.md" for name in ("fit", "scale", "search", "insights", "text")),
    ],
)
def test_the_librarys_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (ROOT / "examples/tickets.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    names = {"texts": texts, "tickets": texts, "new_tickets": texts[:5]}
    exec(examples_in(f"docs/{page}"), names)
    assert any(type(value).__module__.startswith("spherule") for value in names.values())


def test_the_analysts_guide_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    page = "docs/guides/analyst.md"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    printed = subprocess.check_output(["bash", "-ec", examples_in(page, "sh")], text=True)
    assert printed == examples_in(page, "text")
    assert (tmp_path / "report.html").exists()
    exec(examples_in(page), {})
    assert "parcel" in capsys.readouterr().out


def test_the_readmes_python_names_the_clusters(service, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(examples_in("README.md").replace("http://127.0.0.1:8000", service.url), {})
    assert "parcel" in capsys.readouterr().out


if __name__ == "__main__":
    print(options_page(), end="")
