"""Texts to rows, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from spherule.text import Texts, Vocabulary, top_terms


class TextVectorizer(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn texts in any script into unit tf-idf rows. A text with no term gives a zero row.

    `language` is an ISO 639-1 code, which chooses the stop words and the stemmer, or `auto`.
    """

    def __init__(self, language: str = "auto") -> None:
        self.language = language

    def fit(self, X: Texts, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Texts, y: Any = None) -> csr_array:
        self.vocabulary_, rows = Vocabulary.fit(X, self.language)
        self.language_ = self.vocabulary_.language.code
        return rows

    def transform(self, X: Texts) -> csr_array:
        check_is_fitted(self)
        return self.vocabulary_.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Each column's term, as it was most often written."""
        check_is_fitted(self)
        return np.array(self.vocabulary_.terms, dtype=object)

    def top_terms(self, rows: csr_array, labels: Any, n_terms: int = 10) -> list[list[str]]:
        """The terms that set each cluster apart, given its rows and their labels."""
        check_is_fitted(self)
        labels = np.asarray(labels)
        return top_terms(rows, labels, labels.max() + 1, self.vocabulary_, n_terms)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags
