"""A model's transformer, as an ONNX graph."""

import mmap
import re
from collections.abc import Callable
from pathlib import Path
from posixpath import dirname, join, normpath

import numpy as np
from numpy.typing import NDArray

from spherule.text.encoder.files import ModelFiles

Tokens = NDArray[np.int64]  # n_texts x n_tokens, with no padding

GRAPHS = ("onnx/model.onnx", "model.onnx")
INPUTS: dict[str, Callable[[Tokens, int], Tokens]] = {
    "input_ids": lambda tokens, first_position: tokens,
    "attention_mask": lambda tokens, first_position: np.ones_like(tokens),
    "token_type_ids": lambda tokens, first_position: np.zeros_like(tokens),
    "position_ids": lambda tokens, first_position: first_position + np.indices(tokens.shape)[1],
}
INPUT_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32}
# How protobuf writes an external tensor's entry {key: "location", value: ...}, up to the length
# of the value. The `onnx` package would be a large dependency for this one string.
EXTERNAL_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f])")


class Graph:
    def __init__(self, files: ModelFiles, n_threads: int | None) -> None:
        self._files, self._file = files, files.transformer_file(*GRAPHS)
        with files.wrapping_errors(f"{self._file} does not load"):
            import onnxruntime

            path, options = files.path(self._file), onnxruntime.SessionOptions()
            options.intra_op_num_threads = n_threads or 0
            # ONNX Runtime refuses links out of the graph's folder, which the hub's cache has.
            data = {
                name: np.memmap(files.path(normpath(join(dirname(self._file), name))), mode="r")
                for name in _external_files(path)
            }
            if data:
                options.add_external_initializers_from_files_in_memory(
                    list(data), list(data.values()), [len(content) for content in data.values()]
                )
            self._session = onnxruntime.InferenceSession(path, options)
        self.inputs: dict[str, str] = {one.name: one.type for one in self._session.get_inputs()}
        self.outputs: list[str] = [one.name for one in self._session.get_outputs()]
        for name, kind in self.inputs.items():
            if name not in INPUTS or kind not in INPUT_TYPES:
                raise files.error(
                    f"{self._file} takes {name}, a {kind}. Export it with integer inputs among "
                    f"{', '.join(INPUTS)}"
                )

    def run(self, tokens: Tokens, output: int, first_position: int = 0) -> NDArray[np.float32]:
        inputs = {
            name: INPUTS[name](tokens, first_position).astype(INPUT_TYPES[kind])
            for name, kind in self.inputs.items()
        }
        with self._files.wrapping_errors(f"{self._file} fails on tokens of shape {tokens.shape}"):
            return np.asarray(self._session.run([self.outputs[output]], inputs)[0], np.float32)

    def n_axes(self, output: int) -> int:
        """Found by a run, since a graph need not declare its shapes."""
        return self.run(np.zeros((1, 3), np.int64), output).ndim


def _external_files(graph: Path) -> set[str]:
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {
            content[found.end() : found.end() + ord(found[1])].decode()
            for found in EXTERNAL_LOCATION.finditer(content)
        }
