"""Run one worker, with its settings from the environment."""

import signal
import sys

from numba.core import event

from spherule.service.fitting import prepare_to_fork
from spherule.service.settings import Settings
from spherule.service.startup import announce, open_store
from spherule_worker.worker import LeasingWorker


class CompileNotice(event.Listener):
    was_given = False

    def on_start(self, _: event.Event) -> None:
        if not self.was_given:
            announce("The worker is compiling kernels for this processor, once. Jobs wait for it.")
        self.was_given = True

    def on_end(self, _: event.Event) -> None:
        pass


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until RQ takes over, there is nothing to tidy.
    store = open_store(Settings())
    with event.install_listener("numba:compile", CompileNotice()):
        prepare_to_fork()
    announce("A worker is ready.")
    worker = LeasingWorker.on(store)
    worker.work(logging_level="WARNING")
    # RQ also returns after an error, which whatever restarts us should see as one.
    sys.exit(0 if worker.was_asked_to_stop else 1)


if __name__ == "__main__":
    main()
