"""Chooses the algorithm, and fills the other open options from that algorithm's defaults."""

from spherule.engine.arrays import Matrix
from spherule.engine.fit.checks import require_seedable
from spherule.engine.fit.refinement import REFINEMENTS
from spherule.engine.fit.refinement.attempt import Attempt
from spherule.engine.fit.seeding import SEEDERS
from spherule.engine.options import FitOptions
from spherule.engine.rows.interface import Rows
from spherule.errors import InvalidOptionError

# The algorithms that reach a given cost soonest on each kind of rows, best first.
FASTEST = {"dense": ["progressive"], "sparse": ["hartigan", "lloyd"], "sharded": ["coreset"]}
# Below all three limits, `progressive` would spend more time between kernels than in them.
FEW_ROWS, FEW_VALUES, FEW_CLUSTERS = 400, 2**18, 16
AMPLE_CORESET = 2**18  # Rows. A larger coreset gives no better centroids.


def resolve(options: FitOptions, rows: Rows, *, has_start: bool) -> FitOptions:
    """The options with every `auto` replaced to suit the rows. `n_clusters` must be a number."""
    n_clusters = min(int(options.n_clusters), len(rows), options.coreset_size or len(rows))
    algorithm: str = "coreset" if options.coreset_size else options.algorithm
    if is_auto := algorithm == "auto":
        algorithm = _fastest(rows, n_clusters, options)
    refinement = REFINEMENTS[algorithm]
    if rows.kind not in refinement.kinds:
        raise InvalidOptionError(
            f"algorithm={algorithm!r} does not run on {rows.kind} rows. Use 'auto'."
        )
    options = options.model_copy(update={"n_clusters": n_clusters, "algorithm": algorithm})
    defaults = refinement.defaults(rows, options)

    init, chain_length = options.init, options.chain_length
    if init == "auto" and not has_start:
        epsilon_sets_chains = options.epsilon and not refinement.uses_coreset
        implies_mcmc = chain_length or options.alpha != 1 or epsilon_sets_chains
        init = "mcmc" if implies_mcmc else defaults.init
    if (seeder := SEEDERS.get(init)) and seeder.chain_length:
        chain_length = seeder.chain_length(options, n_clusters)
    if not (has_start or refinement.uses_coreset):
        require_seedable(rows, init)

    coreset_size = defaults.coreset_size
    if is_auto and coreset_size:  # Nobody asked for a coreset, so make it as good as memory allows.
        affordable = min(max(coreset_size, AMPLE_CORESET), rows.max_sample_size)
        coreset_size = max(affordable, 8 * n_clusters)
    n_init = defaults.n_init if options.n_init == "auto" else options.n_init
    chosen = {
        "init": init,
        "chain_length": chain_length,
        "batch_size": options.batch_size or defaults.batch_size,
        "coreset_size": coreset_size,
        "tol": defaults.tol if options.tol == "auto" else options.tol,
        "n_init": 1 if has_start else n_init,
    }
    changed = {name: value for name, value in chosen.items() if value != getattr(options, name)}
    return options.model_copy(update=changed)


def refine_sample(sample: Rows, attempt: Attempt) -> Matrix:
    """Refine on a sample by the algorithm that is fastest for a sample of its size."""
    algorithm = _fastest(sample, attempt.n_clusters, attempt.options)
    return REFINEMENTS[algorithm].refine(sample, attempt)


def _fastest(rows: Rows, n_clusters: int, options: FitOptions) -> str:
    if options.batch_size and rows.kind != "sharded":  # Shards give a coreset to draw batches from.
        return "minibatch"
    is_tiny = rows.n_values <= FEW_VALUES and n_clusters <= FEW_CLUSTERS and len(rows) <= FEW_ROWS
    return next(
        name
        for name in (["hartigan"] if is_tiny else []) + FASTEST[rows.kind]
        if rows.kind in REFINEMENTS[name].kinds and REFINEMENTS[name].suits(rows.geometry)
    )
