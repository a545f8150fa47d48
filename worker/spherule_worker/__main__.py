"""Run one worker, with its settings from the environment."""

import signal
import sys
from importlib.util import find_spec

from numba.core import event

from spherule.service import logs
from spherule.service.admin.startup import open_store
from spherule.service.jobs.runner import do_chores, prepare_to_fork
from spherule.service.logs import log
from spherule.service.settings import Settings
from spherule.service.storage.worker import work_until_stopped


class CompileNotice(event.Listener):
    was_given = False

    def on_start(self, _: event.Event) -> None:
        if not self.was_given:
            log.info("The worker is compiling kernels for this processor, once. Jobs wait for it.")
        self.was_given = True

    def on_end(self, _: event.Event) -> None:
        pass


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until RQ takes over, there is nothing to tidy.
    settings = Settings()
    logs.configure(settings.log_level)
    if settings.dask_scheduler and not find_spec("distributed"):
        log.error('SPHERULE_DASK_SCHEDULER needs Dask. Run pip install ".[distributed]".')
        sys.exit(1)
    store = open_store(settings)
    with event.install_listener("numba:compile", CompileNotice()):
        prepare_to_fork()
    log.info("A worker is ready.")
    work_until_stopped(store, do_chores)


if __name__ == "__main__":
    main()
