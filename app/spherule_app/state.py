"""The parts of the service that one API process assembles, for its routes to share."""

from typing import Annotated

from fastapi import Depends, Path, Request

from spherule.service.corpus.corpora import Corpora
from spherule.service.corpus.reading import SnapshotCache
from spherule.service.serving.loaded_model import LoadedModel
from spherule.service.serving.model_cache import Models
from spherule.service.storage.store import Store


class Service:
    def __init__(self, store: Store) -> None:
        self.store, self.settings = store, store.settings
        self.is_stopping = False
        self.snapshots = SnapshotCache(store)
        self.models = Models(store, self.snapshots)
        self.corpora = Corpora(store, self.snapshots, self.models.prepare)


async def get_service(request: Request) -> Service:
    return request.app.state.service


ServiceDep = Annotated[Service, Depends(get_service)]
CorpusName = Annotated[str, Path(description="A corpus's id, or an alias of one of its models.")]
ModelName = Annotated[str, Path(description="A model's id or alias.")]


async def get_model(model: ModelName, service: ServiceDep) -> LoadedModel:
    return await service.models.get(model)


ModelDep = Annotated[LoadedModel, Depends(get_model)]
