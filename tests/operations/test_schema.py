"""Requests that Schemathesis makes up from the OpenAPI file get no 5xx and no undescribed reply."""

import os
import subprocess
import sys
from pathlib import Path

from bench.service import Service
from tests.service.support import TICKETS

OPENAPI = Path(__file__).parents[2] / "openapi" / "openapi.json"
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)
# So that most requests get past a 404. A deletion gets made-up names, and spares these.
CONFIGURATION = """
[[operations]]
exclude-method = "DELETE"
[operations.parameters]
"path.corpus" = "{corpus}"
"path.model" = "{model}"
"path.job" = "{job}"
"""


def test_generated_requests_get_replies_that_the_schema_describes(tmp_path):
    with Service(tmp_path) as service:
        job = service.wait(service.post("/v1/jobs", documents=TICKETS, n_clusters=2))
        names = {"corpus": job["corpus"], "model": job["model"], "job": job["id"]}
        (tmp_path / "schemathesis.toml").write_text(CONFIGURATION.format(**names))
        command = [Path(sys.executable).with_name("schemathesis"), "run", OPENAPI]
        command += ["--url", service.url, "--checks", CHECKS, "--phases", "fuzzing", "--seed", "0"]
        command += ["--max-examples", os.environ.get("SPHERULE_FUZZ_EXAMPLES", "10")]
        command += ["--generation-database", "none", "--suppress-health-check", "all"]
        environment = os.environ | {"NO_PROXY": "127.0.0.1"}
        run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
