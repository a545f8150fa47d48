"""The manual's examples run, its links lead somewhere, and its reference follows the code."""

import json
import re
from pathlib import Path

import pytest

from spherule.options import ModelOptions

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def values_of(schema):
    if "anyOf" in schema:
        return ", ".join(values_of(each) for each in schema["anyOf"] if each["type"] != "null")
    if names := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return ", ".join(f"`{name}`" for name in names)
    return schema["type"]


def options_page():
    lines = [
        "# Fit options\n",
        "Each has one name in Python and in JSON, and the same with dashes on the command line.",
        "The estimators default to 8 clusters and a fresh seed, and lack the options from",
        "`features` on. [Fit in Python](fit.md) explains the values.",
        "`scripts/generate` writes this page.\n",
        "| Option | Values | Default | Meaning |\n|---|---|---|---|",
    ]
    for name, schema in ModelOptions.model_json_schema()["properties"].items():
        default = "" if schema["default"] is None else f"`{json.dumps(schema['default'])}`"
        meaning = " ".join(schema["description"].split())
        lines.append(f"| `{name}` | {values_of(schema)} | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


def test_the_options_page_is_up_to_date():
    assert (ROOT / "docs/options.md").read_text() == options_page(), "Run scripts/generate."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def examples_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


@pytest.mark.parametrize("page", ["fit.md", "scale.md", "search.md", "insights.md", "text.md"])
def test_the_librarys_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (ROOT / "examples/tickets.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    names = {"texts": texts, "tickets": texts, "new_tickets": texts[:5]}
    exec(examples_in(f"docs/{page}"), names)
    assert any(type(value).__module__.startswith("spherule") for value in names.values())


def test_the_readmes_python_names_the_clusters(service, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(examples_in("README.md").replace("http://127.0.0.1:8000", service.url), {})
    assert "parcel" in capsys.readouterr().out


if __name__ == "__main__":
    print(options_page(), end="")
