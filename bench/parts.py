"""The processes of a running `bench.service.Service`, by what they do."""

from contextlib import suppress

import psutil
from redis import Redis

from spherule.service.settings import Settings

MARKS = {"api": "spherule_app", "worker": "spherule_worker", "redis": "-server"}


def find(service, part):
    """Its live processes of one part: `api`, `worker`, `redis`, or a worker's `job`."""
    parents = find(service, "worker") if part == "job" else [psutil.Process(service.process.pid)]
    found = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            for child in parent.children():
                if is_alive(child) and MARKS.get(part, "") in " ".join(child.cmdline()):
                    found.append(child)
    return found


def redis_of(service):
    return Redis.from_url(Settings(data_dir=service.data_dir, redis_url=None).redis_address)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
