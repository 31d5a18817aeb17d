"""Single files over HTTP(S), which a kustomization may name by URL."""

from channels.file.backend import FileBackend

__all__ = ["FileBackend"]
