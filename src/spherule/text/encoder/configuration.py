"""Read a recipe from a model's configuration, as sentence-transformers does, or refuse it."""

from posixpath import join
from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, JsonValue, PositiveInt, field_validator, model_validator

from spherule.text.encoder.files import MODULES, ModelFiles, Module
from spherule.text.encoder.graph import Graph
from spherule.text.encoder.recipe import ACTIVATIONS, POOLINGS, Dense, Normalize, Recipe

POOLING_FOLDER = "1_Pooling"
SETTINGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
DEFAULT_MAX_TOKENS = 256
NO_LIMIT = 10**9  # A tokenizer without a limit is saved with 1e30.
# The default encoder is an export of this model, and the export omits the model's token limit.
MAX_TOKENS_OF_ORIGINAL = {"sentence-transformers/all-MiniLM-L6-v2": 256}
# Where several flags are set, the pooled vectors are concatenated in this order.
POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# These count their positions from just after the padding token's id.
ROBERTA_FAMILY = ("roberta", "camembert", "mpnet", "longformer", "data2vec-text", "xmod", "luke")
HEADS = ("logits", "pooler_output")  # Outputs that are not embeddings.

Unset = Annotated[dict[str, JsonValue] | None, Field(max_length=0)]


class ModelConfig(BaseModel):
    """config_sentence_transformers.json"""

    model_type: Literal["SentenceTransformer"] = "SentenceTransformer"
    prompts: dict[str, str | None] = {}
    default_prompt_name: str | None = None
    truncate_dim: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_its_default_prompt(self) -> Self:
        if self.default_prompt_name not in (None, *self.prompts):
            raise ValueError(f"default_prompt_name {self.default_prompt_name!r} is not in prompts")
        return self

    @property
    def prompt(self) -> str:
        return self.prompts.get(self.default_prompt_name or "") or ""


class ArchitectureConfig(BaseModel):
    """config.json"""

    original: str = Field(default="", alias="_name_or_path")
    model_type: str = ""
    architectures: list[str] | None = None
    is_causal: bool = True
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    pad_token_id: int | None = None

    @property
    def pooling(self) -> str:
        generates = bool(self.architectures and self.architectures[0].endswith("ForCausalLM"))
        return "lasttoken" if generates and self.is_causal else "mean"

    @property
    def first_position(self) -> int:
        if not any(family in self.model_type for family in ROBERTA_FAMILY):
            return 0
        return 1 + (1 if self.pad_token_id is None else self.pad_token_id)


class TokenizerConfig(BaseModel):
    model_max_length: float | None = None
    truncation_side: Literal["right"] = "right"


class TextModality(BaseModel):
    method: Literal["forward"]
    method_output_name: Literal["last_hidden_state"]


class TransformerConfig(BaseModel, extra="forbid"):
    """sentence_bert_config.json"""

    max_seq_length: PositiveInt | None = None
    do_lower_case: bool = False
    transformer_task: Literal["feature-extraction"] = "feature-extraction"
    modality_config: dict[Literal["text"], TextModality] = {}
    module_output_name: Literal["token_embeddings"] = "token_embeddings"
    tokenizer_args: Unset = None
    processor_kwargs: Unset = None
    processing_kwargs: Unset = None
    # These went into the exported graph, or concern only `encode_query` and `encode_document`.
    model_args: JsonValue = None
    model_kwargs: JsonValue = None
    config_args: JsonValue = None
    config_kwargs: JsonValue = None
    unpad_inputs: JsonValue = None
    query_length: JsonValue = None
    document_length: JsonValue = None
    query_expansion: JsonValue = None


class PoolingConfig(BaseModel, extra="forbid"):
    pooling_mode: list[str] = ["mean"]
    include_prompt: bool = True
    embedding_dimension: int | None = None
    word_embedding_dimension: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _flags_to_modes(cls, config: JsonValue) -> JsonValue:
        if not isinstance(config, dict):
            return config
        flagged: JsonValue = [mode for flag, mode in POOLING_FLAGS.items() if config.get(flag)]
        modes = config.get("pooling_mode") or flagged or "mean"
        others = {key: value for key, value in config.items() if key not in POOLING_FLAGS}
        return others | {"pooling_mode": [modes] if isinstance(modes, str) else modes}

    @field_validator("pooling_mode")
    @classmethod
    def _is_known(cls, modes: list[str]) -> list[str]:
        if not POOLINGS.keys() >= set(modes):
            raise ValueError(f"the known modes are {', '.join(POOLINGS)}")
        return modes


class LayerConfig(BaseModel):
    module_input_name: Literal["sentence_embedding"] = "sentence_embedding"
    module_output_name: Literal["sentence_embedding"] | None = None


class DenseConfig(LayerConfig, extra="forbid"):
    activation_function: str = "Tanh"
    use_residual: bool = False
    # These are ignored, since the weights' shapes imply them.
    in_features: int | None = None
    out_features: int | None = None
    bias: bool = True

    @field_validator("activation_function")
    @classmethod
    def _class_name(cls, path: str) -> str:
        name = path.rpartition(".")[2]
        if not path.startswith("torch.nn.") or name not in ACTIVATIONS:
            raise ValueError(f"the known activations are torch.nn's {', '.join(ACTIVATIONS)}")
        return name


class BasicConfig(BaseModel):
    max_seq_length: PositiveInt = DEFAULT_MAX_TOKENS
    pooling_mode_cls_token: bool | None = False


def basic_recipe(name: str) -> Recipe:
    """The recipe for embeddings that were stored without one. It reads only two settings."""
    files = ModelFiles(name)
    pooling = files.read(BasicConfig, join(POOLING_FOLDER, "config.json"))
    return Recipe(
        max_tokens=files.read(BasicConfig, SETTINGS[0]).max_seq_length,
        pooling=("cls" if pooling.pooling_mode_cls_token else "mean",),
    )


def read_recipe(files: ModelFiles, graph: Graph, *, is_cased: bool) -> Recipe:
    """`is_cased` says whether the tokenizer, left to itself, tells capitals apart."""
    folder = files.transformer_folder
    model = files.read(ModelConfig, "config_sentence_transformers.json")
    settings = files.read(TransformerConfig, *(join(folder, file) for file in SETTINGS))
    architecture = files.read(ArchitectureConfig, join(folder, "config.json"))
    tokenizer = files.read(TokenizerConfig, join(folder, "tokenizer_config.json"))
    output = _choose_output(files, graph)
    is_pooled = graph.n_axes(output) == 2
    modules = _modules_after_transformer(files)
    pooling = PoolingConfig(pooling_mode=[architecture.pooling])
    if modules and modules[0].kind == "Pooling":
        pooling = files.read(PoolingConfig, files.require(modules[0].config))
    elif files.modules and not is_pooled:
        found = modules[0].type if modules else "nothing"
        raise files.error(f"{MODULES} has {found} where Pooling is needed")
    pools_prompt = pooling.include_prompt or not model.prompt
    if is_pooled and not pools_prompt:
        raise files.error("include_prompt is false, but its graph pools every token")
    layers = () if is_pooled else tuple(_layer(files, module) for module in modules[1:])
    return Recipe(
        max_tokens=settings.max_seq_length or _max_tokens(files, architecture, tokenizer),
        prompt=model.prompt,
        lowercases=settings.do_lower_case and is_cased,
        first_position=architecture.first_position if "position_ids" in graph.inputs else 0,
        output=output,
        pooling=tuple(pooling.pooling_mode),
        pools_prompt=pools_prompt,
        layers=layers[:-1] if layers[-1:] == (Normalize(),) else layers,  # `encode` normalizes.
        max_columns=model.truncate_dim,
    )


def _choose_output(files: ModelFiles, graph: Graph) -> int:
    """Prefer the tokens' states if there are modules to pool them, and else a pooled output."""
    names = ["last_hidden_state", "token_embeddings"]
    names.insert(len(names) if files.modules else 0, "sentence_embedding")
    if name := next((name for name in names if name in graph.outputs), None):
        output = graph.outputs.index(name)
        if graph.n_axes(output) in (2, 3):
            return output
    elif graph.outputs[0] not in HEADS:
        n_axes = graph.n_axes(0)
        if n_axes == 3 or (n_axes == 2 and len(graph.outputs) == 1 and not files.modules):
            return 0
    raise files.error(
        f"its graph gives {', '.join(graph.outputs)}, but no last_hidden_state or "
        "sentence_embedding. Export it for feature extraction"
    )


def _modules_after_transformer(files: ModelFiles) -> list[Module]:
    if files.modules:
        first, *others = files.modules
        if first.kind != "Transformer":
            raise files.error(f"{MODULES} starts with {first.type}, not with a Transformer")
        return [module for module in others if module.kind != "Dropout"]
    if files.is_offline and files.find(*SETTINGS):
        raise files.error(f"the hub is out of reach, and its cache here lacks {MODULES}")
    folders = files.module_folders()
    if unlisted := [one for one in folders - {POOLING_FOLDER} if not one.endswith("_Normalize")]:
        raise files.error(f"it has {min(unlisted)}, but no {MODULES} that lists it")
    return [Module(type="Pooling", path=POOLING_FOLDER)] if POOLING_FOLDER in folders else []


def _layer(files: ModelFiles, module: Module) -> Dense | Normalize:
    if module.kind == "Normalize":
        files.read(LayerConfig, module.config)
        return Normalize()
    if module.kind == "Dense":
        dense = files.read(DenseConfig, files.require(module.config))
        activation, has_residual = dense.activation_function, dense.use_residual
        return Dense(folder=module.path, activation=activation, has_residual=has_residual)
    raise files.error(f"{MODULES} has {module.type} where only Dense or Normalize is supported")


def _max_tokens(
    files: ModelFiles, architecture: ArchitectureConfig, tokenizer: TokenizerConfig
) -> int:
    if not files.modules and architecture.original in MAX_TOKENS_OF_ORIGINAL:
        return MAX_TOKENS_OF_ORIGINAL[architecture.original]
    n_positions = architecture.max_position_embeddings or architecture.n_positions or 0
    limits = (tokenizer.model_max_length or 0, n_positions - architecture.first_position)
    return int(min((one for one in limits if 0 < one < NO_LIMIT), default=DEFAULT_MAX_TOKENS))
