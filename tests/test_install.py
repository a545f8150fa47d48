"""`spherule serve` away from the checkout, with only the dependencies that it declares."""

import subprocess
import venv

import pytest
from bench.service import SPHERULE, Service
from tests.test_readme import ROOT, check_tour


@pytest.mark.install
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_serves_the_tour(origin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    venv.create("environment", with_pip=True)
    programs, package = tmp_path / "environment/bin", f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([programs / "pip", "wheel", "--no-deps", package], check=True)
        [package] = tmp_path.glob("*.whl")
    subprocess.run([programs / "pip", "install", "--no-compile", package], check=True)

    service = Service(tmp_path)
    service.command[: len(SPHERULE)] = [programs / "spherule"]
    with service:
        check_tour(service.url)
