"""An encoder gives what sentence-transformers gives, or is refused by name."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tests.text.encoders import MODELS, TEXTS, edit, unpack

from spherule.errors import InstallationError
from spherule.text import SentenceEncoder
from spherule.text.encoder import Recipe, basic_recipe

DENSE, POOLING = "2_Dense/config.json", "1_Pooling/config.json"
MODEL, SETTINGS = "config_sentence_transformers.json", "sentence_bert_config.json"


def assert_embeds_as(name, rows):
    assert_allclose(rows, MODELS[name]["rows"], atol=2e-5)


def assert_refused(folder, cause):
    with pytest.raises(InstallationError, match=cause) as refusal:
        SentenceEncoder(folder).encode(TEXTS)
    assert str(folder) in str(refusal.value)


@pytest.mark.parametrize("name", [name for name in MODELS if not name.startswith("refused")])
def test_rows_are_those_of_sentence_transformers(name, tmp_path):
    encoder = SentenceEncoder(unpack(name, tmp_path))
    assert_embeds_as(name, encoder.encode(TEXTS))
    assert not encoder.encode([" ", None]).any()
    assert Recipe.model_validate_json(encoder.recipe.model_dump_json()) == encoder.recipe


@pytest.mark.parametrize("name", ["both_outputs", "cls"])
def test_without_modules_json_the_graph_or_the_pooling_folder_decides(name, tmp_path):
    (unpack(name, tmp_path) / "modules.json").unlink()
    shutil.rmtree(tmp_path / "2_Dense", ignore_errors=True)
    assert_embeds_as(name, SentenceEncoder(tmp_path).encode(TEXTS))


def test_a_bare_language_model_is_pooled_by_its_last_token(tmp_path):
    edit(unpack("bare", tmp_path) / "config.json", architectures=["QwenForCausalLM"])
    assert_embeds_as("lasttoken", SentenceEncoder(tmp_path).encode(TEXTS))


def test_a_text_with_no_token_after_its_prompt_has_no_direction(tmp_path):
    edit(unpack("skipped_prompt", tmp_path) / "tokenizer.json", post_processor=None)
    rows = SentenceEncoder(tmp_path).encode(["\x00", "a"])
    assert_allclose(np.linalg.norm(rows, axis=1), [0, 1], atol=1e-6)


def test_a_recipe_outlasts_the_configuration(tmp_path):
    first = SentenceEncoder(unpack("layers", tmp_path))
    edit(tmp_path / POOLING, pooling_mode="median")
    again = SentenceEncoder(tmp_path, recipe=first.recipe)
    assert_array_equal(again.encode(TEXTS), first.encode(TEXTS))


@pytest.mark.parametrize(
    ("name", "is_basic"),
    [("normalized", True), ("unused_prompt", True), ("prompt", False), ("tanh", False)],
)
def test_steps_that_change_nothing_leave_the_recipe_basic(name, is_basic, tmp_path):
    edit(unpack(name, tmp_path) / SETTINGS, max_seq_length=40)
    assert (SentenceEncoder(tmp_path).recipe == basic_recipe(str(tmp_path))) == is_basic


@pytest.mark.parametrize(
    ("name", "file", "changes", "cause"),
    [
        ("mean", POOLING, {"pooling_mode": "median"}, "median"),
        ("mean", POOLING, {"pooling_mode": 3}, "pooling_mode"),
        ("mean", POOLING, {"pooling_mode_attention": True}, "pooling_mode_attention"),
        ("mean", MODEL, {"default_prompt_name": "absent"}, "absent"),
        ("mean", MODEL, {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("mean", MODEL, {"truncate_dim": 0}, "truncate_dim"),
        ("mean", SETTINGS, {"transformer_task": "fill-mask"}, "fill-mask"),
        ("mean", SETTINGS, {"modality_config": {"message": {}}}, "message"),
        ("mean", SETTINGS, {"processing_kwargs": {"text": {"max_length": 5}}}, "processing_kwargs"),
        ("mean", SETTINGS, {"max_seq_length": 500}, "fails on tokens"),
        ("mean", "tokenizer_config.json", {"truncation_side": "left"}, "truncation_side"),
        ("prompt", SETTINGS, {"max_seq_length": 5}, "prompt leaves none"),
        ("tanh", DENSE, {"activation_function": "torch.nn.Softmax"}, "Softmax"),
        ("tanh", DENSE, {"activation_function": "custom.Tanh"}, "custom.Tanh"),
        ("tanh", DENSE, {"module_input_name": "token_embeddings"}, "module_input_name"),
        ("tanh", POOLING, {"pooling_mode": ["mean", "max"]}, "2_Dense.* does not fit"),
        ("refused_input", MODEL, {}, "task_id"),
        ("refused_output", MODEL, {}, "logits"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_named(name, file, changes, cause, tmp_path):
    edit(unpack(name, tmp_path) / file, **changes)
    assert_refused(tmp_path, cause)


def test_a_graph_that_pools_cannot_skip_the_prompt(tmp_path):
    edit(unpack("pooled", tmp_path) / POOLING, include_prompt=False)
    edit(tmp_path / MODEL, prompts={"topic": "topic: "}, default_prompt_name="topic")
    assert_refused(tmp_path, "include_prompt")


@pytest.mark.parametrize(
    ("place", "changes", "cause"),
    [
        (0, {"type": "custom_st.Transformer"}, "custom_st.Transformer"),
        (1, {"type": "sentence_transformers.models.CNN"}, "CNN"),
        (2, {"type": "sentence_transformers.models.LayerNorm"}, "LayerNorm"),
        (2, {"path": "../2_Dense"}, "outside its folder"),
    ],
)
def test_a_module_that_cannot_be_followed_is_named(place, changes, cause, tmp_path):
    modules = json.loads((file := unpack("tanh", tmp_path) / "modules.json").read_text())
    modules[place] |= changes
    file.write_text(json.dumps(modules))
    assert_refused(tmp_path, cause)


@pytest.mark.parametrize("content", [None, b"", b"[1]"])
@pytest.mark.parametrize(
    "file",
    [
        "modules.json",
        POOLING,
        DENSE,
        "2_Dense/model.safetensors",
        "tokenizer.json",
        "onnx/model.onnx",
    ],
)
def test_a_missing_or_damaged_file_is_named(file, content, tmp_path):
    path = unpack("tanh", tmp_path) / file
    path.unlink() if content is None else path.write_bytes(content)
    assert_refused(tmp_path, file)


def test_missing_or_short_external_data_is_refused(tmp_path):
    os.truncate(data := unpack("external", tmp_path) / "onnx/model.onnx_data", 100)
    assert_refused(tmp_path, "does not load")
    data.unlink()
    assert_refused(tmp_path, "lacks onnx/model.onnx_data")


def test_external_data_may_be_a_link_to_elsewhere(tmp_path):
    data = unpack("external", tmp_path / "model") / "onnx/model.onnx_data"
    data.symlink_to(data.rename(tmp_path / "blob"))
    assert_embeds_as("external", SentenceEncoder(tmp_path / "model").encode(TEXTS))


class Hub(BaseHTTPRequestHandler):
    """Serves each folder under the server's `root` as the model `tiny/FOLDER`."""

    COMMIT = "0" * 40

    def do_GET(self):
        parts = self.path.partition("?")[0].split("/")
        if parts[1] == "api" and len(parts) > 4:
            folder = self.server.root / parts[4]
            files = [{"rfilename": str(one.relative_to(folder))} for one in folder.rglob("*.*")]
            content = json.dumps({"id": parts[4], "sha": self.COMMIT, "siblings": files}).encode()
        elif len(parts) > 5 and (file := self.server.root.joinpath(parts[2], *parts[5:])).is_file():
            content = file.read_bytes()
        else:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("X-Repo-Commit", self.COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content if self.command == "GET" else b"")

    do_HEAD = do_GET  # noqa: N815


def test_a_model_comes_whole_from_the_hub_and_then_from_its_cache(tmp_path):
    names = ["external", "layers", "nested"]
    for name in names:
        unpack(name, tmp_path / name)
    (unpack("tanh", tmp_path / "unreachable") / DENSE).unlink()
    (tmp_path / "unreachable" / DENSE).mkdir()  # Listed, but its download fails.
    # The hub's client reads its variables on import.
    script = f"""
import json, pathlib, pytest, huggingface_hub.constants as hub
from spherule.errors import InstallationError
from spherule.text import SentenceEncoder
with pytest.raises(InstallationError, match="2_Dense/config.json could not be fetched"):
    SentenceEncoder("tiny/unreachable")
for hub.HF_HUB_OFFLINE in (False, True):
    for name in {names}:
        print(json.dumps(SentenceEncoder("tiny/" + name).encode({TEXTS}).tolist()))
next(pathlib.Path(hub.HF_HUB_CACHE).glob("*layers/snapshots/*/modules.json")).unlink()
with pytest.raises(InstallationError, match="cache here lacks modules.json"):
    SentenceEncoder("tiny/layers")
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root = tmp_path
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if key[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "no_proxy": "127.0.0.1",
        }
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        server.shutdown()
    assert done.returncode == 0, done.stderr.decode()
    for name, line in zip(names * 2, done.stdout.splitlines(), strict=True):
        assert_embeds_as(name, json.loads(line))
