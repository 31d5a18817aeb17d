"""`/docs`."""

import re
from urllib.parse import urljoin

MEDIA_TYPES = {
    "css": "text/css",
    "js": "text/javascript",
    "json": "application/json",
    "png": "image/png",
}


def test_the_page_needs_nothing_but_the_service(offline):
    page = offline.call("GET", "/docs")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self';")
    prefix, files = "http://proxy.test/prefix", {}
    for link in re.findall(r'(?:src|href)="([^"]*)"', page.text):
        url = urljoin(f"{prefix}/docs", link)
        assert url.startswith(f"{prefix}/")
        response = offline.call("GET", url.removeprefix(prefix))
        assert response.headers["Content-Type"].startswith(MEDIA_TYPES[url.rpartition(".")[2]])
        files[url.rpartition("/")[2]] = response.text
    assert len(files) == 5
    # Earlier versions cannot show OpenAPI 3.1.
    version = re.search(r'PACKAGE_VERSION:"(\d+)\.', files["swagger-ui-bundle.js"])
    assert int(version[1]) >= 5
    assert not re.search(r"""url\((?!["']?data:)|@import""", files["swagger-ui.css"])
