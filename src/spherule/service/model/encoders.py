"""The encoders of feature sets. A set stores its recipe, so that queries match its rows."""

import hashlib
import threading
from functools import cache

from spherule.errors import InvalidOptionError
from spherule.service.records import Corpus, FeatureSet, Model
from spherule.text.encoder import Recipe, SentenceEncoder, basic_recipe

_loading = threading.Lock()
_loaded: dict[tuple[str, Recipe | None], SentenceEncoder] = {}


def new_embeddings(name: str) -> FeatureSet:
    """An empty feature set that follows the encoder's own configuration."""
    return FeatureSet(encoder=name, recipe=_load(name, None).recipe.model_dump_json())


def encoder_of(record: FeatureSet) -> SentenceEncoder:
    return _load(record.encoder or "", _recipe_of(record))


def key_in(corpus: Corpus, wanted: FeatureSet) -> str:
    """The key of the corpus's feature set that has these embeddings, or else a new key for it."""
    digest = hashlib.sha256(f"{wanted.encoder}\n{wanted.recipe}".encode()).hexdigest()
    alike = (key for key, record in corpus.features.items() if _same_space(record, wanted))
    return next(alike, f"embedding-{digest[:16]}")


def require_same_space(parent: Model, parent_corpus: Corpus, wanted: FeatureSet) -> None:
    earlier = parent_corpus.features.get(parent.features, FeatureSet())
    if not _same_space(earlier, wanted):
        raise InvalidOptionError(
            f"A refit keeps its embeddings, but those of {parent.id} do not follow the present "
            f"configuration of {wanted.encoder}. Leave from_model out to fit a new model."
        )


def _same_space(one: FeatureSet, other: FeatureSet) -> bool:
    return one.encoder == other.encoder and _recipe_of(one) == _recipe_of(other)


def _recipe_of(record: FeatureSet) -> Recipe:
    return _resolve(record.encoder or "", record.recipe)


@cache
def _resolve(name: str, stored: str | None) -> Recipe:
    return Recipe.model_validate_json(stored) if stored else basic_recipe(name)


def _load(name: str, recipe: Recipe | None) -> SentenceEncoder:
    with _loading:
        if (name, recipe) not in _loaded:
            encoder = SentenceEncoder(name, recipe=recipe)
            _loaded[name, recipe] = _loaded.setdefault((name, encoder.recipe), encoder)
        return _loaded[name, recipe]
