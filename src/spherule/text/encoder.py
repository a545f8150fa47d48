"""Turn texts into embeddings with a sentence encoder on ONNX Runtime."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.errors import InstallationError
from spherule.text.words import Texts, as_arrow

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
GRAPHS = ("onnx/model.onnx", "model.onnx")
POOLING, SETTINGS, TOKENIZER = (
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "tokenizer.json",
)
DEFAULT_MAX_TOKENS = 256
MAX_CHARACTERS_PER_TOKEN = 16
TEXTS_PER_BLOCK = 4096
TOKENS_PER_RUN = 1024


class SentenceEncoder:
    """A model in the layout of sentence-transformers, from a folder or by its name on the hub.

    Loading one starts ONNX Runtime's threads, so a process that forks must do that first.
    """

    def __init__(self, name: str | Path = DEFAULT_ENCODER, n_threads: int | None = None) -> None:
        try:
            import onnxruntime
            from tokenizers import Tokenizer

            folder = Path(name) if Path(name).is_dir() else _download(str(name))
        except ImportError as error:
            raise InstallationError(
                f"Embedding texts needs {error.name}. Install spherule's extra `embeddings`: "
                'in its folder, pip install ".[embeddings]".'
            ) from None
        graph = next((folder / graph for graph in GRAPHS if (folder / graph).exists()), None)
        if graph is None or not (folder / TOKENIZER).exists():
            raise InstallationError(f"The encoder {name} needs {TOKENIZER} and {GRAPHS[0]}.")
        self.name = str(name)
        self._max_tokens = _read(folder / SETTINGS).get("max_seq_length", DEFAULT_MAX_TOKENS)
        self._pools_first = _read(folder / POOLING).get("pooling_mode_cls_token", False)
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._max_tokens)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = n_threads or 0
        self._session = onnxruntime.InferenceSession(graph, options)
        self.n_columns: int = self._embed(np.array([self._tokenizer.encode("a").ids])).shape[1]

    def encode(
        self, texts: Texts, on_progress: Callable[[float], None] = lambda fraction: None
    ) -> NDArray[np.float32]:
        """Give a unit row for each text, or a zero row for a blank one.

        `on_progress` is given the share that is done several times a second, and may raise.
        """
        texts = pc.utf8_trim_whitespace(as_arrow(texts).fill_null(""))
        texts = pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS_PER_TOKEN * self._max_tokens)
        rows = np.zeros((len(texts), self.n_columns), np.float32)
        filled = np.flatnonzero(pc.binary_length(texts).to_numpy())
        n_done = 0
        for start in range(0, len(filled), TEXTS_PER_BLOCK):
            block = filled[start : start + TEXTS_PER_BLOCK]
            encodings = self._tokenizer.encode_batch(texts.take(block).to_pylist())
            tokens = [encoding.ids for encoding in encodings]
            for run in _runs_of_equal_length(np.array(list(map(len, tokens)))):
                rows[block[run]] = self._embed(np.array([tokens[text] for text in run]))
                n_done += len(run)
                on_progress(n_done / len(filled))
        return rows

    def _embed(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        known = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        inputs = {needed.name: known[needed.name] for needed in self._session.get_inputs()}
        states = self._session.run(None, inputs)[0]
        if states.ndim == 3:
            states = states[:, 0] if self._pools_first else states.mean(axis=1)
        return states / np.linalg.norm(states, axis=1, keepdims=True)


def _runs_of_equal_length(lengths: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Texts of one length need no padding, which would cost as much as real tokens do."""
    for length in np.unique(lengths):
        texts = np.flatnonzero(lengths == length)
        step = max(TOKENS_PER_RUN // length, 1)
        yield from np.split(texts, range(step, len(texts), step))


def _download(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    found = []
    for file in (TOKENIZER, *GRAPHS, POOLING, SETTINGS):
        try:
            found.append(Path(hf_hub_download(name, file)))
        except EntryNotFoundError:
            continue
        except (OSError, ValueError) as error:
            raise InstallationError(f"The encoder {name} could not be fetched: {error}") from error
    if not found:
        raise InstallationError(
            f"The encoder {name} is neither a folder nor within reach on the hub."
        )
    return found[0].parent


def _read(path: Path) -> dict[str, Any]:
    return orjson.loads(path.read_bytes()) if path.exists() else {}
