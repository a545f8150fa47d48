"""Choose the terms, phrases and label that say what each cluster is about."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from scipy.sparse import csr_array

from spherule.text.languages import fillers
from spherule.text.phrases import Phrase, PhraseFinder, strip_boilerplate
from spherule.text.vocabulary import Vocabulary, is_fragment
from spherule.text.words import Texts, as_arrow

N_TERMS, N_PHRASES, N_LABEL_PARTS = 10, 5, 3
CANDIDATES_PER_TERM = 4
PRIOR_USES = 3  # Discounts rare terms, which weigh much in a text but name a cluster poorly.
HIRAGANA = regex.compile(r"\p{Hiragana}")
N_SAMPLED, MIN_PER_CLUSTER, MAX_PER_CLUSTER = 20_000, 20, 100  # Texts read for phrases.
PHRASE_SHARE = 0.4  # A phrase replaces a term in a label if it has this share of the term's uses.
MIN_PHRASE_SHARE = 0.15  # A phrase with a smaller share of its terms' uses is not listed at all.
MIN_LABEL_SCORE = 0.02  # As a share of the best term's score. A weaker term would mislead.


class Topic(NamedTuple):
    label: str  # Empty if the cluster has no term.
    terms: list[str]
    phrases: list[str]

    @property
    def label_parts(self) -> list[str]:
        leading = self.terms[:N_LABEL_PARTS]  # A bag of words may have commas within its terms.
        return leading if self.label == ", ".join(leading) else self.label.split(", ")

    @property
    def expressions(self) -> list[str]:
        """Every term and phrase. The label may have a phrase that is not among `phrases`."""
        return list(dict.fromkeys([*self.terms, *self.phrases, *self.label_parts]))

    def respelled(self, spellings: Mapping[str, str]) -> "Topic":
        """Replace the expressions that are keys of `spellings`. An empty spelling removes one.

        The best of the remaining terms make up for the parts that the label loses.
        """
        terms, phrases, parts = (
            list(filter(None, (spellings.get(one, one) for one in listed)))
            for listed in (self.terms, self.phrases, self.label_parts)
        )
        for term in terms:
            word, used = term.lower(), " ".join(parts).lower().split()
            is_repeat = term in parts or word in used or _overlaps(word, used)
            if len(parts) < len(self.label_parts) and not is_repeat:
                parts.append(term)
        return Topic(", ".join(parts), terms, phrases)


class Candidates(NamedTuple):
    columns: NDArray[np.int64]
    scores: NDArray[np.float64]

    def best(self, terms: Sequence[str], n_terms: int) -> "Candidates":
        hard = np.array([_is_hard_to_read(terms[column]) for column in self.columns])
        order = np.lexsort((-self.scores, hard))[:n_terms]
        return Candidates(self.columns[order], self.scores[order])


def top_terms(
    rows: csr_array,
    labels: NDArray[np.integer],
    n_clusters: int,
    vocabulary: Vocabulary | Sequence[str],
    n_terms: int = N_TERMS,
) -> list[list[str]]:
    """List each cluster's terms, best first. Rows labelled -1 are left out."""
    terms = vocabulary.terms if isinstance(vocabulary, Vocabulary) else vocabulary
    return [
        [terms[column] for column in candidates.best(terms, n_terms).columns]
        for candidates in _candidates(rows, labels, n_clusters, n_terms)
    ]


def describe_topics(
    rows: csr_array,
    labels: NDArray[np.integer],
    n_clusters: int,
    vocabulary: Vocabulary,
    texts: Texts | None = None,
) -> list[Topic]:
    """Each cluster's label, terms and phrases. Only a sample of the texts is read.

    The sample supplies the phrases, and favours terms that many texts use outside addresses,
    headers and signatures. A word that is usually a filler must be in most of the texts.
    """
    numbers, ends = _sample(labels if texts is not None else labels[:0], n_clusters)
    cleaned_texts = strip_boilerplate(as_arrow([] if texts is None else texts).take(numbers))
    finder = PhraseFinder(cleaned_texts, vocabulary)
    sampled, cleaned = rows[numbers], vocabulary.transform(cleaned_texts)
    terms, weak = vocabulary.terms, fillers(vocabulary.language.code)

    topics, parts = [], []
    every = zip(_candidates(rows, labels, n_clusters, N_TERMS), pairwise(ends), strict=True)
    for (columns, scores), (first, end) in every:
        n_clean, n_all = (_n_uses(each, first, end, columns) for each in (cleaned, sampled))
        scores = scores * ((n_clean + 0.5) / (n_all + 0.5)).clip(max=1) ** 2
        coverage = (n_clean + 1) / (end - first + 1)
        is_filler = [terms[column].lower() in weak for column in columns]
        scores *= np.where(is_filler, coverage, np.sqrt(coverage))
        best = Candidates(columns, scores).best(terms, N_TERMS)
        uses = dict(zip(columns.tolist(), n_clean.tolist(), strict=True))
        phrases = _rank_phrases(finder.phrases(first, end, best.columns), best, uses)
        parts.append(list(_label_parts(best, phrases, uses, terms)))
        names = [terms[column] for column in best.columns]
        topics.append(Topic("", names, [phrase.text for phrase in phrases[:N_PHRASES]]))

    # Labels that would have the same parts get one part more.
    leading = [frozenset(each[:N_LABEL_PARTS]) for each in parts]
    n_alike = Counter(leading)
    return [
        topic._replace(label=", ".join(each[: N_LABEL_PARTS + (n_alike[key] > 1)]))
        for topic, each, key in zip(topics, parts, leading, strict=True)
    ]


def _candidates(
    rows: csr_array, labels: NDArray[np.integer], n_clusters: int, n_terms: int
) -> Iterator[Candidates]:
    """Score each term by its part in the KL divergence of a cluster's weights from the corpus's.

    A term scores well if it is common in the cluster, and more common there than elsewhere.
    """
    assigned = np.flatnonzero(labels >= 0)
    ones = np.ones(len(assigned), np.float32)
    members = csr_array((ones, (labels[assigned], assigned)), (n_clusters, rows.shape[0]))
    sums = abs(members @ rows)
    overall = np.bincount(sums.indices, sums.data) / max(sums.data.sum(dtype=np.float64), 1e-30)

    n_uses = np.bincount(rows.indices)
    support = n_uses / (n_uses + PRIOR_USES)
    for start, stop in pairwise(sums.indptr):
        columns, weights = sums.indices[start:stop], sums.data[start:stop]
        shares = weights / weights.sum(dtype=np.float64)
        # The small constant ranks by weight alone where nothing stands out, as in a lone cluster.
        scores = shares * (np.log(shares / overall[columns]) + 0.01) * support[columns]
        best = np.lexsort((columns, -scores))[: CANDIDATES_PER_TERM * n_terms]
        yield Candidates(columns[best], scores[best])


def _sample(labels: NDArray[np.integer], n_clusters: int) -> tuple[NDArray[np.int64], list[int]]:
    """Rows spread evenly over each cluster, and the offsets of the clusters among those rows."""
    order = np.argsort((labels + 1).astype(np.min_scalar_type(n_clusters)), kind="stable")
    bounds = np.cumsum(np.bincount(labels + 1, minlength=n_clusters + 1))
    quota = min(max(N_SAMPLED // n_clusters, MIN_PER_CLUSTER), MAX_PER_CLUSTER)
    picks = [
        np.linspace(low, high, min(high - low, quota), False, dtype=int)
        for low, high in pairwise(bounds)
    ]
    return order[np.concatenate(picks)], np.cumsum([0, *map(len, picks)]).tolist()


def _n_uses(rows: csr_array, first: int, end: int, columns: NDArray[np.int64]) -> NDArray[np.int64]:
    used = np.sort(rows.indices[rows.indptr[first] : rows.indptr[end]])
    return np.searchsorted(used, columns, "right") - np.searchsorted(used, columns)


def _rank_phrases(
    phrases: Iterator[Phrase], best: Candidates, uses: dict[int, int]
) -> list[Phrase]:
    """The phrases that account for a fair share of a term's uses, best first."""
    scores = dict(zip(best.columns.tolist(), best.scores.tolist(), strict=True))
    values = {}
    for phrase in phrases:
        shares = {c: phrase.n_texts / max(uses[c], 1) for c in phrase.columns if c in scores}
        if max(shares.values()) >= MIN_PHRASE_SHARE:
            values[phrase] = sum(share * scores[column] for column, share in shares.items())
    return sorted(values, key=lambda phrase: -values[phrase])


def _label_parts(
    best: Candidates, phrases: list[Phrase], uses: dict[int, int], terms: Sequence[str]
) -> Iterator[str]:
    """Yield the best terms, each as its usual phrase if it has one, and never a word twice."""
    used: set[int] = set()
    written: list[str] = []
    for column, score in zip(best.columns.tolist(), best.scores, strict=True):
        word = terms[column].lower()
        too_weak = written and score < MIN_LABEL_SCORE * best.scores[0]
        if too_weak or column in used or _overlaps(word, written):
            continue
        fitting = (
            phrase
            for phrase in phrases
            if column in phrase.columns
            and used.isdisjoint(phrase.columns)
            and phrase.n_texts >= PHRASE_SHARE * uses[column]
        )
        part = next(fitting, Phrase(terms[column], (column,), 0))
        used.update(part.columns)
        written.extend(terms[each].lower() for each in part.columns)
        yield part.text


def _overlaps(word: str, others: list[str]) -> bool:
    """Whether `others` has a form of the word that the stemmer keeps apart: Israel and Israeli."""
    pairs = (sorted((word, other), key=len) for other in others)
    return any(len(shorter) > 3 and longer.startswith(shorter) for shorter, longer in pairs)


def _is_hard_to_read(term: str) -> bool:
    """A pair of characters with hiragana in it is mostly a word's ending, or spans two words."""
    return is_fragment(term) or HIRAGANA.search(term) is not None
