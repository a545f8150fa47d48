"""Texts to rows, as a scikit-learn transformer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, hstack
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from spherule.text import Texts, Vocabulary, top_terms

UNKNOWN = "<unknown>"
# `Insights` sees only a text's row, so the row must record its unknown words. At their true weight
# they would pull unrelated texts into one cluster, so they are scaled down until no fit notices.
UNKNOWN_SCALE = 2.0**-24


class TextVectorizer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn texts in any script into unit tf-idf rows. A text with no term gives a zero row.

    `language` is an ISO 639-1 code, which chooses the stop words and the stemmer, or `auto`.
    After the terms comes the column `<unknown>`, a tiny record of the words that they leave out.
    """

    def __init__(self, language: str = "auto") -> None:
        self.language = language

    def fit(self, X: Texts, y: ArrayLike | None = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Texts, y: ArrayLike | None = None) -> csr_array:
        self.vocabulary_, whole = Vocabulary.fit(X, self.language, whole=True)
        self.language_ = self.vocabulary_.language.code
        return self._fold_unknown(whole)

    def transform(self, X: Texts) -> csr_array:
        return self._fold_unknown(self.search_rows(X))

    def search_rows(self, X: Texts) -> csr_array:
        """Rows for an `Index` and its queries, in which every word has a column, however rare."""
        check_is_fitted(self)
        return self.vocabulary_.transform(X, whole=True)

    def split(self, rows: csr_array) -> tuple[csr_array, NDArray[np.float64]]:
        """What `Vocabulary.split` gives, from the rows of `transform`."""
        check_is_fitted(self)
        rows, n_terms = csr_array(rows), len(self.vocabulary_.terms)
        terms, last = rows[:, :n_terms], rows[:, n_terms : n_terms + 1].astype(np.float64)
        shares = (last.sum(axis=1) / UNKNOWN_SCALE).clip(0, 1)
        return terms, np.where(np.diff(terms.indptr), shares, 1)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Each column's term, as it was most often written."""
        check_is_fitted(self)
        last = [UNKNOWN] if self.vocabulary_.counts_unknown else []
        return np.array([*self.vocabulary_.terms, *last], dtype=object)

    def top_terms(self, rows: csr_array, labels: ArrayLike, n_terms: int = 10) -> list[list[str]]:
        """The terms that set each cluster apart, given its rows and their labels."""
        labels = np.asarray(labels)
        return top_terms(self.split(rows)[0], labels, labels.max() + 1, self.vocabulary_, n_terms)

    def _fold_unknown(self, whole: csr_array) -> csr_array:
        if not self.vocabulary_.counts_unknown:
            return whole
        terms, shares = self.vocabulary_.split(whole)
        last = np.where(np.diff(terms.indptr), UNKNOWN_SCALE * shares, 0).astype(np.float32)
        return hstack([terms, csr_array(last[:, None])], format="csr")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
