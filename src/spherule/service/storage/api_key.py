"""The file that holds a generated API key. The supervisor reads it, so this imports no NumPy."""

import os
import secrets
from pathlib import Path

KEY_FILE = "api-key"


def read_or_generate(path: Path) -> str:
    """The key in a file that only its owner can read. A missing or empty file gets a new key."""
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        path.chmod(0o600)
        file.seek(0)
        if not file.read().strip():
            print(secrets.token_urlsafe(32), file=file)
    # If two processes both found the file empty, each added a line. Both use the first.
    return path.read_text().split()[0]
