"""Backing up an installation, and restoring one that any release backed up."""

from pathlib import Path

from spherule.service.admin.migration import migrate
from spherule.service.storage import backups
from spherule.service.storage.backups import back_up
from spherule.service.storage.store import Store

__all__ = ["back_up", "restore"]


def restore(store: Store, path: Path) -> None:
    backups.restore(store, path)
    migrate(store)
