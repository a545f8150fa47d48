"""The FastAPI application. `python -m spherule_app.application` prints its OpenAPI file."""

import json
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from spherule_app import problems
from spherule_app.bodies import body_schemas
from spherule_app.idempotency import KEY_PARAMETER, effect_of
from spherule_app.routes import aliases, corpora, health, insights, jobs, models, page, queries


def create_app() -> FastAPI:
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
    def describe_in_full() -> dict[str, object]:
        description = describe()
        schemas = description["components"]["schemas"]
        schemas |= body_schemas() | schemas
        description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"key": []}, {}]  # On loopback, none may be needed.
        for path, operations in description["paths"].items():
            if effect_of("POST", path) and "post" in operations:
                operations["post"].setdefault("parameters", []).append(KEY_PARAMETER)
        return description

    app.openapi = describe_in_full  # type: ignore[method-assign]
    return app


def openapi_file() -> str:
    return json.dumps(create_app().openapi(), indent=2, sort_keys=True) + "\n"


if __name__ == "__main__":
    print(openapi_file(), end="")
