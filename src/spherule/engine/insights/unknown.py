"""How the words that a vocabulary lacks count against a text's similarity."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spherule.engine.centroids import Centroids

LEAST_COSINE = 0.1  # Keeps the divergence of a text with no term finite.


class UnknownWords(NamedTuple):
    """What the rows of some texts leave out."""

    shares: NDArray[np.float64]  # Of each text's squared tf-idf weights. 1 if it has no term.
    weight: float  # They count this many times. With 0, not at all.

    def take(self, numbers: NDArray[np.integer]) -> "UnknownWords":
        return self._replace(shares=self.shares[numbers])

    def discount(
        self, centroids: Centroids, similarities: NDArray[np.floating]
    ) -> NDArray[np.floating]:
        """Lower the similarities, of which each text has one or a row. Its clusters keep order."""
        if not self.weight:
            return similarities
        known = 1 - self.shares
        # Between each text's row and the row that would have its unknown words too.
        cosines = np.sqrt(known / (known + self.weight**2 * self.shares)).astype(similarities.dtype)
        if similarities.ndim == 2:
            cosines = cosines[:, None]
        if centroids.space.geometry.unit_rows:
            return similarities * cosines
        # Divergences differ in scale, so one grows by a factor. The added 1 lets it grow from 0.
        return similarities - (1 - similarities) * (1 / cosines.clip(min=LEAST_COSINE) - 1)
