"""The back-end guide's code, run as it is written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_ticket_guide_prints_what_it_shows(service, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("SPHERULE_URL", service.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    page = Path("docs/guides/backend.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    names = {}
    for language, block in blocks:
        if language == "python":
            exec(block, names)
        else:
            assert capsys.readouterr().out == block
    assert names["live"].info()["id"] == names["refit"].id
    names["client"].delete_alias("tickets")
    names["client"].close()
