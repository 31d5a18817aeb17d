"""`GET /docs`: Swagger UI, with every file served from here, so that it needs no internet.

Each URL in the page is relative, so it also works behind a proxy that adds a path prefix.
"""

from functools import cache
from importlib.resources import files

import fastapi_offline
from fastapi import APIRouter, Response

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>channel-fetcher</title>
<link rel="icon" href="docs/favicon.png">
<link rel="stylesheet" href="docs/swagger-ui.css">
</head>
<body>
<div id="ui"><a href="./openapi.json">The OpenAPI document</a></div>
<script src="docs/swagger-ui-bundle.js"></script>
<script src="docs/start.js"></script>
</body>
</html>
"""
# Only the browser knows the prefix, so it tells "Try it out" where the service is.
_START = """fetch("openapi.json").then(response => response.json()).then(spec => {
  spec.servers = [{url: new URL(".", location).href.slice(0, -1)}];
  SwaggerUIBundle({spec, dom_id: "#ui", validatorUrl: null});
});
"""
# With this the browser refuses any other origin, whatever a later Swagger UI may ask for.
_POLICY = "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'"

router = APIRouter(include_in_schema=False)


def _serve(path: str, media_type: str, text: str = "") -> None:
    """Add a route for this text, or else for Swagger UI's file of that name."""

    # FastAPI runs a plain function on a thread, so the file is not read on the event loop.
    @router.api_route(path, methods=["GET", "HEAD"])
    def content() -> Response:
        body = text or _packaged(path.rpartition("/")[2])
        return Response(body, headers={"Content-Security-Policy": _POLICY}, media_type=media_type)


@cache
def _packaged(name: str) -> bytes:
    """All callers share one copy, however slowly they read."""
    return (files(fastapi_offline) / "static" / name).read_bytes()


_serve("/docs", "text/html", _PAGE)
_serve("/docs/start.js", "text/javascript", _START)
_serve("/docs/swagger-ui-bundle.js", "text/javascript")
_serve("/docs/swagger-ui.css", "text/css")
_serve("/docs/favicon.png", "image/png")
