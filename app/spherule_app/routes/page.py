"""The web page, and the files that it loads."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from spherule import web
from spherule.errors import NotFoundError

router = APIRouter(include_in_schema=False)

FILES = {path.name: path for path in web.STATIC.iterdir()}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # After an upgrade, no module may be older than the others.
}


@router.get("/")
async def get_page() -> FileResponse:
    return FileResponse(web.PAGE, headers=HEADERS)


@router.get("/static/{name}")
async def get_page_file(name: str) -> FileResponse:
    if name not in FILES:
        raise NotFoundError(f"The page has no file {name!r}.")
    return FileResponse(FILES[name], headers=HEADERS)
