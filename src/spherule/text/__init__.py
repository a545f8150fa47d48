"""Turn texts into rows, and rows back into readable terms.

`words` splits texts, `vocabulary` weighs the words as tf-idf, and `topics` labels clusters.
"""

from spherule.text.encoder import SentenceEncoder
from spherule.text.topics import top_terms
from spherule.text.vocabulary import Vocabulary
from spherule.text.words import Texts

__all__ = ["SentenceEncoder", "Texts", "Vocabulary", "top_terms"]
