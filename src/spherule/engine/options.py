"""The fit options. The estimators, the HTTP schema and the command line all derive from these."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from spherule.errors import InvalidOptionError

Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
# These repeat the keys of the engine's tables, because `--help` must not wait for Numba to load.
Metric = Literal[
    "cosine",
    "inner_product",
    "squared_euclidean",
    "kl",
    "generalized_i",
    "itakura_saito",
    "logistic",
]
Init = Literal["auto", "random", "k-means++", "greedy", "mcmc", "partition"]
Algorithm = Literal["auto", "lloyd", "elkan", "hartigan", "progressive", "minibatch", "coreset"]


class FitOptions(BaseModel):
    """How to cluster. Every `auto` is resolved by the fit, which reports what it became."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    n_clusters: Count | Literal["auto"] = "auto"
    """How many clusters to form."""
    metric: Metric = "cosine"
    """How the distance from a row to a centroid is measured."""
    init: Init = "auto"
    """How the first centroids are chosen."""
    chain_length: int | None = Field(default=None, ge=1, le=10**6)
    """Steps of the Markov chain that draws each `mcmc` seed."""
    epsilon: float | None = Field(default=None, ge=0.001, lt=1)
    """The error to allow, from which `chain_length` and `coreset_size` follow if not given."""
    alpha: float = Field(default=1.0, ge=1)
    """Seeding draws a row in proportion to `alpha` minus its cosine to the nearest seed."""
    algorithm: Algorithm = "auto"
    """How the centroids are refined."""
    batch_size: Count | None = None
    """Rows in a mini-batch. With `coreset_size`, the mini-batches are drawn from the coreset."""
    coreset_size: Count | None = None
    """Rows drawn for the coreset."""
    decay: float | None = Field(default=None, ge=0, le=1)
    """How much earlier rows still count after each mini-batch or streamed batch."""
    max_iter: Count = 300
    """The most iterations."""
    tol: Annotated[float, Field(ge=0)] | Literal["auto"] = "auto"
    """Stop once a pass improves the fit by less than this share. 0 runs until no row moves."""
    n_init: Count | Literal["auto"] = "auto"
    """How many starts to try. The best is kept."""
    max_cluster_size: Count | None = None
    """No cluster gets more rows than this. Rows that it moves from their nearest are flagged."""
    random_state: int = Field(default=0, ge=0, le=2**63 - 1)
    """The same rows, options and seed give the same model."""

    @classmethod
    def of(cls, **options: object) -> Self:
        """Validate keyword options, raising spherule's own error for the first bad one."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            name = error.errors()[0]["loc"][0]
            reasons = [problem["msg"] for problem in error.errors() if problem["loc"][0] == name]
            message = f"{name}={options[str(name)]!r} is not valid. {'; or '.join(reasons)}."
            raise InvalidOptionError(message) from None
