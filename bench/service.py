"""A real `spherule serve` on a free loopback port, for benchmarks and tests to talk to."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil

SPHERULE = [sys.executable, "-m", "spherule.cli"]
PATIENCE_SECONDS = 120


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} s.")
        time.sleep(0.02)
    return result


class Service:
    """Use it in a `with` block. Keywords become environment variables."""

    def __init__(self, folder, *arguments, **environment):
        self.data_dir, self.log = Path(folder, "data"), Path(folder, "serve.log")
        port = free_port()
        self.command = [*SPHERULE, "serve", "--port", str(port), "--data-dir", str(self.data_dir)]
        self.command += arguments
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SPHERULE_")}
        self.environment = inherited | {name: str(value) for name, value in environment.items()}
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE_SECONDS, trust_env=False)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()
        self.http.close()

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log
            )
        try:
            wait_until(self._is_ready)
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self, by=signal.SIGTERM):
        self.process.send_signal(by)
        return self.process.wait(PATIENCE_SECONDS)

    def api_process(self):
        children = psutil.Process(self.process.pid).children()
        return next(child for child in children if "spherule_app" in child.cmdline())

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"The service did not start:\n{self.log.read_text()}")
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def get(self, path, **query):
        return _json(self.http.get(path, params=query))

    def post(self, path, **body):
        return _json(self.http.post(path, json=body))

    def upload(self, content, media_type, path="/v1/corpora", **query):
        headers = {"Content-Type": media_type}
        return _json(self.http.post(path, content=content, headers=headers, params=query))

    def wait(self, job):
        return self.get(f"/v1/jobs/{job['id']}", wait=PATIENCE_SECONDS - 10)

    def fit(self, **request):
        """Run a job to its end, and return the path of its model."""
        job = self.wait(self.post("/v1/jobs", **request))
        if job["status"] != "succeeded":
            raise RuntimeError(f"{job}\n{self.log.read_text()}")
        return f"/v1/models/{job['model']}"

    def items(self, path, **query):
        """Every item of a list, page by page."""
        page = self.get(path, **query)
        yield from page["items"]
        while page["next"]:
            page = self.get(path, **query, cursor=page["next"])
            yield from page["items"]


def _json(response):
    if not response.is_success:
        raise RuntimeError(f"{response.status_code} from {response.url}: {response.text}")
    return response.json()
