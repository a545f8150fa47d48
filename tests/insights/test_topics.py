import numpy as np

from spherule import SphericalKMeans
from spherule.insights import Insights
from spherule.text import Vocabulary
from spherule.text.topics import describe_topics

ENDINGS = ["today", "yesterday", "twice", "abroad", "online", "overnight", "Monday", "Friday"]


def described(*clusters, with_texts=True):
    texts = [text for cluster in clusters for text in cluster]
    labels = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    vocabulary, rows = Vocabulary.fit(texts)
    return describe_topics(rows, labels, len(clusters), vocabulary, texts if with_texts else None)


def test_labels_use_phrases_as_written_and_no_word_twice():
    rates = [f"The exchange rate, {ending}" for ending in ENDINGS]
    pins = [f"{ending}: reset my PIN" for ending in ENDINGS]
    first, empty, second = described(rates, [], pins)
    assert first.label == "exchange rate"
    assert second.label == "reset my PIN"
    assert first.phrases == ["exchange rate"]
    assert empty == ("", [], [])
    assert described(rates, pins, with_texts=False)[0].label == "exchange, rate"


def test_addresses_headers_and_signatures_do_not_name_a_cluster():
    mails = [
        f"From: jdoe7@mail.acme.example\nOrganization: Zorblax\n\n{ending} a printer jammed.\n"
        "Kind regards, Quillon Vex\nsee https://wiki.example/frobnitz"
        for ending in ENDINGS
    ]
    topic, _ = described(mails, [f"invoice missing {ending}" for ending in ENDINGS])
    assert set(topic.terms[:2]) == {"printer", "jammed"}
    assert topic.label.startswith("printer jammed")
    assert not {"jdoe7", "acme", "Zorblax", "frobnitz"} & set(topic.label.split(", "))


def test_texts_label_the_clusters_of_their_vectors():
    rows = np.repeat(np.eye(2), 2, axis=0)
    model = SphericalKMeans(2, init=np.eye(2)).fit(rows)

    def labels(texts):
        return [cluster.label for cluster in Insights(model, rows, texts=texts).clusters]

    assert labels(["apple cake", "apple cake!", "violin", None]) == ["apple cake", "violin"]
    assert labels(["", "!", "the", "of"]) == labels(None) == ["cluster 0", "cluster 1"]
