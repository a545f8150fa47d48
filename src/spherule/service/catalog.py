"""Finding models and corpora by id or by alias, and removing models."""

from spherule.errors import InUseError, InvalidOptionError, NotFoundError
from spherule.service.records import Alias, Corpus, Model, is_id
from spherule.service.store import Reader, Store, Transaction


def centroids_key(model_id: str) -> str:
    return f"spherule:centroids:{model_id}"


def find_model(reader: Reader, name: str) -> Model:
    return _find_through_alias(reader, name) or reader.get(Model, name)


def find_corpus(reader: Reader, name: str) -> Corpus:
    model = _find_through_alias(reader, name)
    return reader.get(Corpus, model.corpus if model else name)


def _find_through_alias(reader: Reader, name: str) -> Model | None:
    # An alias can be moved, and its old model deleted, between our two reads.
    while not is_id(name) and (alias := reader.find(Alias, name)):
        if model := reader.find(Model, alias.model):
            return model
        if reader.find(Alias, name) == alias:
            raise NotFoundError(f"The model of the alias {name!r} is gone.")
    return None


def set_alias(store: Store, name: str, model_name: str) -> Alias:
    if is_id(name):
        raise InvalidOptionError(f"The alias {name!r} looks like an id. Choose another name.")
    return store.transact(
        lambda transaction: transaction.put(
            Alias(id=name, model=find_model(transaction, model_name).id)
        )
    )


def delete_alias(store: Store, name: str) -> None:
    store.transact(lambda transaction: transaction.delete(transaction.get(Alias, name)))


def delete_model(store: Store, name: str, *, cascade: bool = False) -> Model:
    def change(transaction: Transaction) -> Model:
        model = find_model(transaction, name)
        remove_models(store, transaction, [model], cascade=cascade)
        return model

    model = store.transact(change)
    store.sweep()
    return model


def remove_models(
    store: Store, transaction: Transaction, models: list[Model], *, cascade: bool
) -> None:
    model_ids = {model.id for model in models}
    aliases = [alias for alias in transaction.every(Alias) if alias.model in model_ids]
    if aliases and not cascade:
        raise InUseError(
            f"The alias {aliases[0].id!r} points at {aliases[0].model}. Move or delete it, or "
            "pass cascade=true."
        )
    for alias in aliases:
        transaction.delete(alias)
    for model in models:
        transaction.delete(model)
        transaction.writes.delete(centroids_key(model.id))
        transaction.discard(store.model_folder(model.id))
