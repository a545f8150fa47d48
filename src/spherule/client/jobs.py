"""A job on a service."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from spherule.client.batches import batches_of, items_of
from spherule.client.connection import Connection, error_from, path_of
from spherule.errors import CanceledError
from spherule.options import ModelOptions
from spherule.progress import progress_bar
from spherule.replies import JobInfo

POLL_SECONDS = 0.25  # The service replies sooner if the job ends.


@dataclass(frozen=True)
class Job:
    connection: Connection = field(repr=False)
    id: str

    def info(self) -> JobInfo:
        """The job's current status and progress."""
        return self.connection.get(path_of("jobs", self.id))

    def cancel(self) -> JobInfo:
        return self.connection.call("POST", path_of("jobs", self.id, "cancel"))

    def wait(self, timeout: float | None = None) -> JobInfo:
        """Show progress until the job succeeds, or raise its error. A timeout does not stop it."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with progress_bar("queued", is_wanted=self.connection.shows_progress) as show:
            while True:
                seconds = min(max(deadline - time.monotonic(), 0), POLL_SECONDS)
                job: JobInfo = self.connection.get(path_of("jobs", self.id), wait=seconds)
                if job["status"] == "succeeded":
                    return job
                if job["status"] == "canceled":
                    raise CanceledError(f"{self.id} was canceled.")
                if job["status"] == "failed" and job["error"]:
                    raise error_from(job["error"])
                if time.monotonic() >= deadline:
                    raise TimeoutError(f"{self.id} is still {job['status']} after {timeout} s.")
                show(job["progress"]["stage"], job["progress"]["fraction"])

    def model_id(self) -> str:
        """Wait for the job's model. Ctrl-C cancels the job."""
        try:
            return str(self.wait()["model"])
        except KeyboardInterrupt:
            self.cancel()
            raise


def submit_fit(connection: Connection, **request: Any) -> Job:
    """Queue a fit. An option that is None takes its default.

    None is still sent where the default is null, since it clears what a refit would inherit, and
    under an unknown name, so that the service reports the misspelling.
    """
    for name, option in ModelOptions.model_fields.items():
        if request.get(name) is None and option.default is not None:
            request.pop(name, None)
    if request.get("sample_queries") is not None:
        request["sample_queries"] = list(items_of(batches_of(request["sample_queries"], {})))
    return Job(connection, connection.send("POST", path_of("jobs"), **request)["id"])
