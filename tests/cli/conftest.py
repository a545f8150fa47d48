import sys
from types import SimpleNamespace

import pytest

from spherule import cli


@pytest.fixture
def spherule(monkeypatch, capsys, tmp_path):
    """Run a command in this process, which spares each test the imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_trim_overheads", lambda: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["spherule", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=out, err=err)

    return run


@pytest.fixture(params=["here", "served"])
def cluster(request, spherule):
    """`spherule cluster`, without and with a service."""
    where = ["--url", request.getfixturevalue("service").url] if request.param == "served" else []
    return lambda *arguments: spherule("cluster", *arguments, *where)
