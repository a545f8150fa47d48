import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_manual_runs_as_written(service, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    page = (ROOT / "docs/reference/client.md").read_text()
    page = page.replace("http://127.0.0.1:8000", service.url)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    *clusters, error = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in clusters] == ["8", "8", "8"]
    assert error.startswith("too_few_rows")
