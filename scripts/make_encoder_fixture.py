"""Write the tiny models in tests/text/encoders.zip, with their embeddings.

    pip install sentence-transformers onnx
    python scripts/make_encoder_fixture.py

Sentence-transformers saves each model with random weights, loads it again and embeds the texts.
It needs PyTorch, which is too large for the tests. In the archive, a model's folder holds only
the files in which it differs from the folder `mean`.
"""

import json
import shutil
import string
import tempfile
import zipfile
from pathlib import Path

import onnx
import sentence_transformers
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import (
    Dense,
    Dropout,
    Normalize,
    Pooling,
    Transformer,
)
from transformers import AutoConfig, AutoModel, BertTokenizer

FIXTURE = Path(__file__).parents[1] / "tests" / "text" / "encoders.zip"
TEXTS = ["My Card was STOLEN", "my parcel is late", "a", "b", "do not cancel it " * 9]
WIDTH = 8
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
PROMPT = {"prompts": {"topic": "topic: ", "query": "ask: "}, "default_prompt_name": "topic"}
ACTIVATIONS = ["Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU"]


def save_transformer(folder, family):
    letters = [*string.ascii_letters, ":"]
    tokens = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    BertTokenizer(vocabulary, do_lower_case=False, model_max_length=40).save_pretrained(folder)
    config = AutoConfig.for_model(
        family,
        vocab_size=len(tokens),
        pad_token_id=1,
        hidden_size=WIDTH,
        intermediate_size=WIDTH,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=48,
        initializer_range=0.5,
    )
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(folder)


class Exported(torch.nn.Module):
    def __init__(self, model, inputs, outputs):
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors):
        # An input of another name is a mask, so that the graph needs it.
        known = [*INPUTS, "position_ids"]
        names = [name if name in known else "attention_mask" for name in self.inputs]
        features = dict(zip(names, tensors, strict=True))
        results = {**self.model[0].model(**features), **self.model(features)}
        return tuple(results.get(name, results["pooler_output"]) for name in self.outputs)


def export(model, file, inputs=INPUTS, outputs=("last_hidden_state",), dtype=torch.int64):
    file.parent.mkdir(exist_ok=True)
    example = tuple(torch.tensor([[1, 1, 1], [1, 1, 0]], dtype=dtype) for _ in inputs)
    torch.onnx.export(
        Exported(model, inputs, outputs).eval(),
        example,
        file,
        input_names=inputs,
        output_names=list(outputs),
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in inputs},
        dynamo=False,
    )


def edit(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def make_models(root):
    def save(name, pooling="mean", *layers, family="bert", options=None, **graph):
        if isinstance(pooling, str | list):
            pooling = Pooling(WIDTH, pooling)
        modules = [Transformer(str(root / ".base" / family)), pooling, *layers]
        model = SentenceTransformer(modules=modules, device="cpu", **(options or {}))
        model.save(str(root / name), create_model_card=False)
        if graph:
            export(model, root / name / "onnx/model.onnx", **graph)
        else:
            shutil.copytree(root / "mean/onnx", root / name / "onnx")
        return root / name

    for family in ("bert", "roberta"):
        save_transformer(root / ".base" / family, family)
    save("mean", inputs=INPUTS)
    for mode in ("cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"):
        save(mode, mode)
    save("joined", ["lasttoken", "mean_sqrt_len_tokens", "cls"])
    flags = ["lasttoken", "weightedmean_tokens", "mean_sqrt_len_tokens", "mean_tokens"]
    flags = {f"pooling_mode_{flag}": True for flag in [*flags, "max_tokens", "cls_token"]}
    (save("flags") / "1_Pooling/config.json").write_text(
        json.dumps({"word_embedding_dimension": WIDTH, **flags})
    )

    save("prompt", options=PROMPT)
    save("unused_prompt", options={"prompts": PROMPT["prompts"]})
    every_mode = Pooling(WIDTH, Pooling.POOLING_MODES, include_prompt=False)
    save("skipped_prompt", every_mode, options=PROMPT)

    for name in ACTIVATIONS:
        save(name.lower(), "mean", Dense(WIDTH, 6, activation_function=getattr(torch.nn, name)()))
    save("normalized", "mean", Normalize())
    layers = [Dense(WIDTH, 6, bias=False), Dropout(), Normalize(), Dense(6, 5), Normalize()]
    save("layers", "cls", *layers)
    residual = [Dense(WIDTH, WIDTH, use_residual=True), Dense(WIDTH, 4, use_residual=True)]
    save("residual", "mean", *residual)
    Dense(WIDTH, 6).bfloat16().save(str(save("bfloat16", "mean", Dense(WIDTH, 6)) / "2_Dense"))
    save("truncated", "mean", Normalize(), options={"truncate_dim": 3})

    edit(save("lowercase") / "sentence_bert_config.json", do_lower_case=True)
    edit(save("short") / "sentence_bert_config.json", max_seq_length=9)
    edit(save("no_limit") / "tokenizer_config.json", model_max_length=10**30)
    bare = save("bare")
    shutil.rmtree(bare / "1_Pooling")
    for file in ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"):
        (bare / file).unlink()

    nested = save("nested", "max")
    (nested / "0_Transformer").mkdir()
    for pattern in ("onnx", "tokenizer*", "config.json", "model.*", "sentence_bert_config.json"):
        for file in list(nested.glob(pattern)):
            shutil.move(file, nested / "0_Transformer")
    (nested / "1_Pooling").rename(nested / "pool")
    modules = [
        {"name": "0", "path": "0_Transformer", "type": "sentence_transformers.models.Transformer"},
        {"name": "1", "path": "pool", "type": "sentence_transformers.models.Pooling"},
    ]
    (nested / "modules.json").write_text(json.dumps(modules))

    graph = save("external") / "onnx/model.onnx"
    external = {"location": "model.onnx_data", "size_threshold": 128}
    onnx.save(onnx.load(graph), graph, save_as_external_data=True, **external)
    outputs = ["token_embeddings", "sentence_embedding"]
    save("both_outputs", "max", Dense(WIDTH, 6), outputs=outputs)
    save("pooled", "max", Dense(WIDTH, 6), outputs=outputs[1:])
    save("pooler_first", outputs=["pooler_output", "last_hidden_state"])
    save("positions", inputs=[*INPUTS, "position_ids"], dtype=torch.int32)
    save("roberta_positions", family="roberta", inputs=[*INPUTS[:2], "position_ids"])
    save("refused_input", inputs=["input_ids", "task_id"])
    save("refused_output", outputs=["logits"])
    shutil.rmtree(root / ".base")


def files_of(folder):
    """All but PyTorch's copy of the transformer."""
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in sorted(folder.rglob("*.*"))
        if file.suffix != ".safetensors" or "Dense" in file.parent.name
    }


def main():
    with (
        tempfile.TemporaryDirectory() as root,
        zipfile.ZipFile(FIXTURE, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        make_models(Path(root))
        shared, models = files_of(Path(root, "mean")), {}
        for folder in sorted(Path(root).iterdir()):
            files = files_of(folder)
            for file, content in files.items():
                if folder.name == "mean" or content != shared.get(file):
                    archive.writestr(f"{folder.name}/{file}", content)
            model = SentenceTransformer(str(folder), device="cpu")
            rows = model.encode(TEXTS, normalize_embeddings=True)
            models[folder.name] = {
                "files": list(files),
                "rows": rows.astype(float).round(7).tolist(),
            }
        version = sentence_transformers.__version__
        expected = {"sentence_transformers": version, "texts": TEXTS, "models": models}
        archive.writestr("expected.json", json.dumps(expected))


if __name__ == "__main__":
    main()
