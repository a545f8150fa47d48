"""The figures under Insights in docs/benchmarks.md. Exits with 1 if one misses its target.

SPHERULE_BENCH_DATA=FOLDER python -m bench.insights PART [CORPUS ...]

A corpus is read as tf-idf rows, or as sentence embeddings if its name ends in `+`.
"""

import sys
import time
from functools import cache

import numpy as np
from bench import datasets
from bench.text import load
from scipy import sparse
from sklearn.manifold import trustworthiness
from sklearn.metrics import normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from spherule import SphericalKMeans, TextVectorizer
from spherule.copies import text_duplicates
from spherule.engine import insights
from spherule.engine.simd.threads import Threads
from spherule.insights import Insights
from spherule.text import SentenceEncoder
from spherule.text.topics import describe_topics
from spherule.text.words import as_arrow

LABELLED = (
    "bbc-text 20newsgroups agnews-test banking77 stackoverflow20k clinc150 zh-thucnews-titles "
    "ja-livedoor de-10kgnad-test banking77+ clinc150+ wordnet-glosses+"
)
PRODUCTION = "bbc-text 20newsgroups stackoverflow20k banking77 banking77+ clinc150+"
DOMAINS = "banking77 clinc150 stackoverflow20k agnews-test"
N_UNRELATED = 5000


def timed(work, *arguments, **options):
    started = time.perf_counter()
    return work(*arguments, **options), time.perf_counter() - started


def embedded(name, texts):
    if not (path := datasets.cached(f"{name.removesuffix('-glosses')}.npy")).exists():
        np.save(path, SentenceEncoder().encode(texts))
    return np.load(path)


@cache
def corpus(name):
    """Its texts or embeddings, its classes and their number."""
    texts, classes, n_classes = load(name.removesuffix("+"))
    if name.endswith("+"):
        return embedded(name[:-1], texts), np.array(classes), n_classes
    return np.array(texts, object), np.array(classes), n_classes


def featured(documents):
    """Their rows, and the vectorizer if they are texts."""
    if documents.ndim == 2:
        return documents, None
    vectorizer = TextVectorizer()
    return vectorizer.fit_transform(documents), vectorizer


def fitted(rows, n_clusters, seed=0, **options):
    return SphericalKMeans(n_clusters, random_state=seed, **options).fit(rows)


def trained(documents, n_clusters):
    """A model's insights, and the function that makes rows of later documents."""
    rows, vectorizer = featured(documents)
    found = Insights(fitted(rows, n_clusters), rows, vectorizer=vectorizer)
    return found, vectorizer.transform if vectorizer else np.asarray


def auto(names):
    kept, slowdowns = [], []
    for name in names or LABELLED.split():
        documents, classes, n_classes = corpus(name)
        rows, table = featured(documents)[0], []
        for seed in range(3):
            runs = [timed(fitted, rows, k, seed) for k in ("auto", n_classes)]
            scores = [normalized_mutual_info_score(classes, model.labels_) for model, _ in runs]
            table.append([runs[0][0].n_clusters_, *scores, *(seconds for _, seconds in runs)])
        chosen, nmi, true_nmi, seconds, plain_seconds = np.transpose(table)
        kept.append(nmi.mean() / true_nmi.mean())
        slowdowns.append(np.median(seconds) / np.median(plain_seconds))
        print(
            f"{name:20} classes {n_classes:3}, chose {chosen.astype(int)}: NMI {nmi.mean():.3f} of "
            f"{true_nmi.mean():.3f} ({kept[-1]:.0%}), {np.median(seconds):.2f} s = "
            f"{slowdowns[-1]:.1f} fits"
        )
    print(f"mean share of NMI {np.mean(kept):.1%}, at most {max(slowdowns):.1f} fits")
    return np.mean(kept) >= 0.9 and max(slowdowns) <= 10


def mixtures(_names):
    n_missed = 0
    for n_rows, n_columns, noise in ((3000, 16, 0.2), (10_000, 64, 0.5), (20_000, 384, 1.0)):
        missed, slowdowns = {}, []
        for k in range(3, 101):
            rows = datasets.mixture(n_rows, n_columns, k, noise, seed=k)
            model, seconds = timed(fitted, rows, "auto")
            if k % 10 == 3:
                slowdowns.append(seconds / timed(fitted, rows, k)[1])
            if model.n_clusters_ != k:
                missed[k] = model.n_clusters_
        n_missed += len(missed)
        print(
            f"{n_rows:,} x {n_columns}, noise {noise}: {98 - len(missed)} of 98 exact {missed}, "
            f"at most {max(slowdowns):.1f} fits"
        )
    return not n_missed


def outliers(names):
    met = True
    for name in names or PRODUCTION.split():
        documents, classes, n_classes = corpus(name)
        ordinary = documents[classes != "oos"]
        n_fitted = len(ordinary) * 2 // 3
        found, to_rows = trained(ordinary[:n_fitted], n_classes - ("oos" in classes))
        _, seconds = timed(lambda found: found.baseline, found)
        rows = to_rows(ordinary[n_fitted:])
        labels, similarities = found.model.centroids_.assign(rows)
        naive = np.mean((similarities < np.quantile(found.model.similarities_, 0.05))[labels >= 0])
        share = found.outliers(rows).mean()
        # A small corpus has too few unseen documents to measure the share that closely.
        met &= abs(share - 0.05) <= max(0.015, 3 * np.sqrt(0.05 * 0.95 / rows.shape[0]))
        print(f"{name:18} flags {share:.1%} (fitted rows' quantile: {naive:.1%}), {seconds:.2f} s")
        if "oos" in classes:
            caught = found.outliers(to_rows(documents[classes == "oos"])).mean()
            met &= caught >= 0.8 or not name.endswith("+")
            print(f"{'':18} and {caught:.1%} of the out-of-scope queries")
    return met


def unrelated(names):
    """The outliers among a corpus's unseen third, and among the texts of other corpora."""
    met, (queries, intents, _) = True, corpus("clinc150")
    others = {
        name: corpus(name)[0][:N_UNRELATED]
        for name in ("stackexchange-titles", "stackoverflow20k", "agnews-test")
    } | {"out of scope": queries[intents == "oos"]}
    for name in names or DOMAINS.split():
        texts, classes, n_classes = corpus(name)
        ordinary = texts[classes != "oos"]
        n_fitted = len(ordinary) * 2 // 3
        for n_clusters in ("auto", n_classes - ("oos" in classes)):
            found, to_rows = trained(ordinary[:n_fitted], n_clusters)
            unseen = found.outliers(to_rows(ordinary[n_fitted:])).mean()
            shares = {
                other: found.outliers(to_rows(some)).mean()
                for other, some in others.items()
                if other != name
            }
            met &= 0.035 <= unseen <= 0.065
            if name == "banking77":
                met &= all(shares[other] >= 0.95 for other in shares if other != "out of scope")
            listed = ", ".join(f"{other} {share:.1%}" for other, share in shares.items())
            print(f"{name:16} k={n_clusters:<4} unseen {unseen:.1%}, {listed}")
    return met


def refits(names):
    shares = []
    for name in names or PRODUCTION.split():
        documents, _, n_classes = corpus(name)
        n_old = round(len(documents) / 1.1)
        old, (rows, vectorizer) = trained(documents[:n_old], n_classes)[0], featured(documents)
        new = old.refit(rows, vectorizer=vectorizer)
        shares.append(np.mean((new.ids[:n_old] == old.ids)[old.ids >= 0]))
        n_gone = len(new.model.lineage_.gone)
        print(f"{name:18} {shares[-1]:.1%} keep their id; {n_gone} clusters gone")
    return min(shares) >= 0.9


def drift(names):
    """Batches of 500 later documents: all ordinary, or one in five from a class never fitted."""
    met, rng = True, np.random.default_rng(0)
    for name in names or PRODUCTION.split():
        documents, classes, n_classes = corpus(name)
        false_alarms, alarms = [], []
        for topic in rng.choice(np.unique(classes), 5, replace=False):
            ordinary, novel = documents[classes != topic], documents[classes == topic]
            n_fitted = len(ordinary) * 2 // 3
            found, to_rows = trained(ordinary[:n_fitted], n_classes - 1)
            later = ordinary[n_fitted:]
            for at in range(0, min(len(later) - 500, 2000), 500):
                false_alarms.append(found.drift(to_rows(later[at : at + 500])).drifted)
                mixed = np.concatenate([later[at : at + 400], rng.permutation(novel)[:100]])
                alarms.append(found.drift(to_rows(mixed)).drifted)
        met &= np.mean(false_alarms) <= 0.05 and np.mean(alarms) >= 0.9
        print(f"{name:18} of {len(alarms)}: {sum(false_alarms)} false alarms, {sum(alarms)} found")
    return met


def exact_pairs(rows, threshold):
    """Every block of the upper triangle, by BLAS or SciPy, with a block in each core's cache."""
    n_rows, is_sparse = rows.shape[0], sparse.issparse(rows)
    size = 8192 if is_sparse else 512
    blocks = {at: rows[at : at + size] for at in range(0, n_rows, size)}

    def strip(left):
        keys, columns = [], blocks[left].T.tocsr() if is_sparse else blocks[left].T
        for top in range(0, left + 1, size):
            near = blocks[top] @ columns >= threshold
            places = near.nonzero() if is_sparse else divmod(np.flatnonzero(near), near.shape[1])
            one, other = np.int64(top) + places[0], np.int64(left) + places[1]
            keys.append((one * n_rows + other)[one < other])
        return np.concatenate(keys)

    with threadpool_limits(1, "blas"):
        return np.concatenate(Threads().map(strip, list(blocks)[::-1]))


def duplicates(names):
    met = True
    for name in names or ["wordnet", "glove", "titles"]:
        rows = datasets.load(name)[:100_000]
        insights.similar_pairs(rows[:5000])
        pairs, seconds = timed(insights.similar_pairs, rows, 0.95)
        truth, exact_seconds = timed(exact_pairs, rows, 0.95)
        recall = np.isin(truth, pairs.earlier * rows.shape[0] + pairs.later).mean()
        met &= recall >= 0.99 and exact_seconds >= 10 * seconds
        print(
            f"{name} {rows.shape}: {recall:.2%} of {len(truth):,} pairs in {seconds:.2f} s; exact "
            f"search {exact_seconds:.1f} s ({exact_seconds / seconds:.0f} times as long)"
        )
    return met


def copies(names):
    """Duplicates among texts, and among reports that fill a title into one long form."""
    titles = datasets.texts("stackexchange-titles")[:100_000]
    form = " ".join(titles[-30:])
    made = {"titles": titles, "forms": [f"{form} {title} {form}" for title in titles]}
    text_duplicates([as_arrow(titles[:10])], 0.95)
    for name in names or [*made, "20newsgroups"]:
        texts = as_arrow(made.get(name) or datasets.texts(name))
        for threshold in (0.95, 0.9):
            found, seconds = timed(text_duplicates, [texts], threshold)
            print(f"{name} at {threshold}: {len(found.kept):,} of {len(texts):,}, {seconds:.2f} s")
    return True


def scale(_names):
    """Each insight on 1,000 clusters, at two sizes."""
    rows, smooth = datasets.mixture(1_000_000, 64, 3000, 1.0), True
    for n_rows in (100_000, 1_000_000):
        model, seconds = timed(fitted, rows[:n_rows], 1000)
        found, times = Insights(model, rows[:n_rows]), {"fit": seconds}
        times["cap"] = timed(fitted, rows[:n_rows], 1000, max_cluster_size=n_rows // 800)[1]
        for part in ("silhouette", "clusters", "baseline", "hierarchy"):
            times[part] = timed(getattr, found, part)[1]
        times |= {"map": timed(found.map)[1], "duplicates": timed(found.duplicates)[1]}
        smooth &= times["map"] < 5
        print(f"{n_rows:,}:", ", ".join(f"{part} {took:.2f} s" for part, took in times.items()))
    return smooth


def maps(names):
    for name in names or ["20newsgroups", "banking77+", "wordnet-glosses+"]:
        documents, _, n_classes = corpus(name)
        model = (found := trained(documents, 1000 if "wordnet" in name else n_classes)[0]).model
        score = trustworthiness(model.cluster_centers_, found.map().centres, metric="cosine")
        print(f"{name:18} {model.n_clusters_} clusters: trustworthiness {score:.3f}")
    return True


def labels(names):
    for name in names or ["20newsgroups", "banking77", "bbc-text"]:
        texts, _, n_classes = corpus(name)
        rows, vectorizer = featured(texts)
        model = fitted(rows, min(n_classes, 20))
        topics, seconds = timed(
            describe_topics,
            vectorizer.split(rows)[0],
            model.labels_,
            model.n_clusters_,
            vectorizer.vocabulary_,
            as_arrow(texts),
        )
        print(f"{name}, {seconds:.2f} s")
        for topic in topics:
            print(f"  {topic.label:42} {' '.join(topic.terms[:8])} | {', '.join(topic.phrases)}")
    return True


PARTS = auto, mixtures, outliers, unrelated, refits, drift, duplicates, copies, scale, maps, labels

if __name__ == "__main__":
    fitted(datasets.mixture(5000, 8, 3, 0.1), "auto")  # Loads the kernels.
    sys.exit(not {part.__name__: part for part in PARTS}[sys.argv[1]](sys.argv[2:]))
