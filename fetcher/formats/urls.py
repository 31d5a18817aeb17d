"""Compares and shows URLs, Git's `user@host:path` form included."""

import re
from urllib.parse import SplitResult, unquote, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "oci": 443, "ssh": 22}
_SCP_FORM = re.compile(r"(?P<user>[^@/:\s]+@)?(?P<host>\[[^\]/]+\]|[^@/:\s]+):(?!//)(?P<path>.+)")


def split(url: str) -> SplitResult:
    """Like `urlsplit`, with `user@host:path` read as `ssh://user@host/path`.

    Raises ValueError for a bad host or port.
    """
    if "://" not in url and (scp := _SCP_FORM.fullmatch(url)):
        url = f"ssh://{scp['user'] or ''}{scp['host']}/{scp['path'].lstrip('/')}"
    parts = urlsplit(url)
    _ = parts.port
    return parts


def origin_of(url: str) -> tuple[str, str, int | None] | None:
    """Scheme, host and port, where `oci` counts as `https`. None if the text has no host."""
    try:
        parts = split(url)
    except ValueError:
        return None
    # Parsers disagree on where a host ends at a backslash.
    if not parts.hostname or "\\" in parts.netloc:
        return None
    scheme = "https" if parts.scheme == "oci" else parts.scheme
    return scheme, parts.hostname, parts.port or _DEFAULT_PORTS.get(scheme)


def origin_text(url: str) -> str:
    """The URL's scheme, host and port, as a URL. It is empty if the text has no host."""
    if origin_of(url) is None:
        return ""
    parts = split(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def listed_urls(text: str) -> list[str]:
    """The entries of a list that commas or white space separate. It may have `#` comments."""
    return re.sub(r"(?<!\S)#.*|,", " ", text).split()


def http_user_in(url: str) -> str:
    """The user that an HTTP(S) URL names, or the empty string."""
    if not origin_of(url) or not url.lower().startswith(("http://", "https://")):
        return ""
    return unquote(split(url).username or "")


def without_secrets(url: str) -> str:
    """The URL without its login and query. It works on malformed ones too."""
    url = re.sub(r"://[^?#]*@", "://", url, count=1) if origin_of(url) else url.rpartition("@")[2]
    return re.sub(r"^[^/@:]*:[^/@]*@", "", re.split(r"[?#]", url)[0])


def repository_key(url: str) -> str:
    """A key shared by a repository's URLs. It ignores scheme, login, port, case and `.git`."""
    try:
        parts = split(url.strip())
    except ValueError:
        return ""
    path = re.sub("/+", "/", unquote(parts.path)).lower().strip("/").removesuffix(".git")
    # Bitbucket Data Center has /scm/ in its HTTP URLs only.
    return f"{parts.hostname}/{path.removeprefix('scm/')}"
