"""Tokenize texts, and take them through a model's graph and recipe."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from spherule.text.encoder.configuration import read_recipe
from spherule.text.encoder.files import ModelFiles
from spherule.text.encoder.graph import Graph, Tokens
from spherule.text.encoder.recipe import POOLINGS, Recipe, Rows, normalize
from spherule.text.words import Texts, as_arrow

DEFAULT_ENCODER = "Xenova/all-MiniLM-L6-v2"
TOKENIZER = "tokenizer.json"
MAX_CHARACTERS_PER_TOKEN = 16
TEXTS_PER_BLOCK = 4096
TOKENS_PER_RUN = 1024


class SentenceEncoder:
    """A model in the layout of sentence-transformers, from a folder or by its name on the hub.

    It follows the model's configuration, or raises InstallationError. The `recipe` of an earlier
    encoder takes the place of that configuration, to give rows that match the earlier ones.

    Loading one starts ONNX Runtime's threads, so a process that forks must do that first.
    """

    def __init__(
        self,
        name: str | Path = DEFAULT_ENCODER,
        n_threads: int | None = None,
        *,
        recipe: Recipe | None = None,
    ) -> None:
        self.name = str(name)
        self._files = files = ModelFiles(name)
        self._graph = Graph(files, n_threads)
        with files.wrapping_errors(f"{TOKENIZER} does not load"):
            from tokenizers import Tokenizer, normalizers

            tokenizer = Tokenizer.from_file(str(files.path(files.transformer_file(TOKENIZER))))
        own = [tokenizer.normalizer] if tokenizer.normalizer else []
        is_cased = all("A" in normalizer.normalize_str("A") for normalizer in own)
        self.recipe = recipe = recipe or read_recipe(files, self._graph, is_cased=is_cased)
        if recipe.lowercases:
            tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
        tokenizer.no_padding()
        tokenizer.enable_truncation(recipe.max_tokens)
        self._tokenizer = tokenizer
        self._layers = [layer.load(files) for layer in recipe.layers]
        self._n_skipped = 0 if recipe.pools_prompt else self._count_prompt()
        if recipe.prompt and len(tokenizer.encode(recipe.prompt).ids) >= recipe.max_tokens:
            raise files.error(f"its prompt leaves none of {recipe.max_tokens} tokens to a text")
        probe = tokenizer.encode(f"{recipe.prompt} a").ids
        self.n_columns: int = self._embed(np.array([probe])).shape[1]

    def encode(
        self, texts: Texts, on_progress: Callable[[float], None] = lambda fraction: None
    ) -> NDArray[np.float32]:
        """Return a unit row for each text, or a zero row for a blank one.

        `on_progress` is called several times a second with the fraction done, and may raise.
        """
        texts = pc.utf8_trim_whitespace(as_arrow(texts).fill_null(""))
        texts = pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS_PER_TOKEN * self.recipe.max_tokens)
        rows = np.zeros((len(texts), self.n_columns), np.float32)
        filled = np.flatnonzero(pc.binary_length(texts).to_numpy())
        n_done = 0
        for start in range(0, len(filled), TEXTS_PER_BLOCK):
            block = filled[start : start + TEXTS_PER_BLOCK]
            prompted = [self.recipe.prompt + text for text in texts.take(block).to_pylist()]
            encodings = self._tokenizer.encode_batch(prompted)
            tokens = [encoding.ids for encoding in encodings]
            for run in _runs_of_equal_length(np.array(list(map(len, tokens)))):
                if len(tokens[run[0]]) > self._n_skipped:
                    rows[block[run]] = self._embed(np.array([tokens[text] for text in run]))
                n_done += len(run)
                on_progress(n_done / len(filled))
        return rows

    def _count_prompt(self) -> int:
        """Count the prompt's tokens, including a special opening token but not a closing one."""
        tokens = self._tokenizer.encode(self.recipe.prompt).ids
        added = self._tokenizer.get_added_tokens_decoder()
        return len(tokens) - sum(last in added and added[last].special for last in tokens[-1:])

    def _embed(self, tokens: Tokens) -> Rows:
        recipe, n_skipped = self.recipe, self._n_skipped
        rows = self._graph.run(tokens, recipe.output, recipe.first_position)
        if rows.ndim == 3:
            states = rows[:, n_skipped:]
            rows = np.hstack([POOLINGS[mode](states, n_skipped) for mode in recipe.pooling])
        for layer in self._layers:
            rows = layer(rows)
        if not np.isfinite(rows).all():
            raise self._files.error("it gives NaN or infinity. Export it in float32")
        return normalize(rows[:, : recipe.max_columns])


def _runs_of_equal_length(lengths: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
    """Texts of one length need no padding, which would cost as much as real tokens do."""
    for length in np.unique(lengths):
        texts = np.flatnonzero(lengths == length)
        step = max(TOKENS_PER_RUN // max(length, 1), 1)
        yield from np.split(texts, range(step, len(texts), step))
