"""The FastAPI application. `python -m spherule_app.application` prints its OpenAPI file."""

import json
from functools import cache
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from spherule.service.jobs.runner import KINDS
from spherule_app import problems
from spherule_app.access import Access
from spherule_app.bodies import body_schemas
from spherule_app.observation import Observation
from spherule_app.routes import aliases, corpora, health, insights, jobs, models, page, queries
from spherule_app.shortcut import Shortcut, Turns
from spherule_app.state import Service


def create_app(service: Service) -> ASGIApp:
    """The whole API. Its middleware wraps FastAPI, so that queries can skip FastAPI's layers."""
    routes = _create_routes()
    routes.state.service = service
    return Observation(Access(Turns(Shortcut(routes)), service.settings))


def _create_routes() -> FastAPI:
    app = FastAPIOffline(
        title="spherule",
        summary="Spherical k-means and top-K inner-product search.",
        version=version("spherule"),
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
    )
    problems.install(app)
    # Routes are tried in order, so those whose latency matters come first.
    for module in (health, queries, corpora, jobs, models, insights, aliases, page):
        app.include_router(module.router, responses=problems.RESPONSES)
    describe = app.openapi

    @cache
    def describe_in_full() -> dict[str, Any]:
        description = describe()
        schemas = description["components"]["schemas"]
        schemas |= body_schemas() | schemas
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}, {}]  # On loopback, none may be needed.
        for name in ("Job", "Purging"):
            schemas[name]["properties"]["kind"]["enum"] = list(KINDS)
        return description

    app.openapi = describe_in_full  # type: ignore[method-assign]
    return app


def openapi_file() -> str:
    return json.dumps(_create_routes().openapi(), indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    print(openapi_file(), end="")
