"""Tiny models, and what sentence-transformers gave. scripts/make_encoder_fixture.py made them."""

import json
import zipfile
from pathlib import Path

ARCHIVE = zipfile.Path(Path(__file__).with_suffix(".zip"))
EXPECTED = json.loads((ARCHIVE / "expected.json").read_text())
TEXTS, MODELS = EXPECTED["texts"], EXPECTED["models"]


def unpack(name, folder):
    for file in MODELS[name]["files"]:
        own = ARCHIVE / name / file
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes((own if own.exists() else ARCHIVE / "mean" / file).read_bytes())
    return folder


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
