"""The steps from a text to its embedding, on either side of the transformer."""

from collections.abc import Callable
from posixpath import join
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import expit, ndtr

from spherule.text.encoder.files import ModelFiles

States = NDArray[np.float32]  # n_texts x n_tokens x width
Rows = NDArray[np.float32]
Step = Callable[[Rows], Rows]


def _weighted_mean(states: States, n_skipped: int) -> Rows:
    weights = 1 + n_skipped + np.arange(states.shape[1], dtype=np.float32)
    return weights @ states / weights.sum()


# Each takes the tokens' states without a skipped prompt, and the number of tokens skipped.
POOLINGS: dict[str, Callable[[States, int], Rows]] = {
    "cls": lambda states, _: states[:, 0],
    "max": lambda states, _: states.max(axis=1),
    "mean": lambda states, _: states.mean(axis=1),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(axis=1) / states.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, _: states[:, -1],
}
ACTIVATIONS: dict[str, Step] = {
    "Identity": lambda rows: rows,
    "Tanh": np.tanh,
    "ReLU": lambda rows: np.maximum(rows, 0),
    "GELU": lambda rows: rows * ndtr(rows),
    "Sigmoid": expit,
    "SiLU": lambda rows: rows * expit(rows),
}
# A bfloat16, which NumPy lacks, is the upper half of a float32.
TENSOR_TYPES: dict[str, Callable[[bytes], NDArray[np.floating]]] = {
    "F64": lambda data: np.frombuffer(data, "<f8"),
    "F32": lambda data: np.frombuffer(data, "<f4"),
    "F16": lambda data: np.frombuffer(data, "<f2"),
    "BF16": lambda data: (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32),
}


def normalize(rows: Rows) -> Rows:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)


class Normalize(BaseModel, frozen=True):
    kind: Literal["normalize"] = "normalize"

    def load(self, files: ModelFiles) -> Step:
        return normalize


class Dense(BaseModel, frozen=True):
    kind: Literal["dense"] = "dense"
    folder: str
    activation: str
    has_residual: bool

    def load(self, files: ModelFiles) -> Step:
        file = join(self.folder, "model.safetensors")
        with files.wrapping_errors(f"{file} does not load"):
            from safetensors import deserialize

            tensors = {
                name: TENSOR_TYPES[one["dtype"]](one["data"]).astype("f4").reshape(one["shape"])
                for name, one in deserialize(files.path(file).read_bytes())
            }
            weight, bias = tensors["linear.weight"], tensors.get("linear.bias", 0)
        projection = tensors.get("residual.weight")

        def apply(rows: Rows) -> Rows:
            with files.wrapping_errors(f"{file} does not fit the module before it"):
                result = ACTIVATIONS[self.activation](rows @ weight.T + bias)
                if self.has_residual:
                    result += rows if projection is None else rows @ projection.T
            return result

        return apply


class Recipe(BaseModel, frozen=True):
    """With one model's weights, equal recipes give equal rows.

    The service stores it as JSON, so a field keeps its name and its default.
    """

    max_tokens: int
    prompt: str = ""
    lowercases: bool = False
    """Set only where the tokenizer does not do so itself."""
    first_position: int = 0
    output: int = 0
    """The index of the graph's output to use. One with a row per text is not pooled again."""
    pooling: tuple[str, ...] = ("mean",)
    pools_prompt: bool = True
    layers: tuple[Dense | Normalize, ...] = ()
    max_columns: int | None = None
