"""Turn texts into the embeddings that sentence-transformers gives, on ONNX Runtime."""

from spherule.text.encoder.configuration import basic_recipe
from spherule.text.encoder.encoder import DEFAULT_ENCODER, SentenceEncoder
from spherule.text.encoder.recipe import Recipe

__all__ = ["DEFAULT_ENCODER", "Recipe", "SentenceEncoder", "basic_recipe"]
