"""Ways to improve centroids. Each takes rows and an attempt, and gives the centroids."""

from collections.abc import Callable

from spherule.engine.matrices import Matrix
from spherule.engine.refinement.attempt import Attempt
from spherule.engine.refinement.hartigan import hartigan
from spherule.engine.refinement.lloyd import lloyd
from spherule.engine.refinement.progressive import progressive
from spherule.engine.rows import Rows

REFINERS: dict[str, Callable[[Rows, Attempt], Matrix]] = {
    "lloyd": lloyd,
    "hartigan": hartigan,
    "progressive": progressive,
}
