"""Limits the total number and size of the files that one unit reads, across all its sources."""

from fetcher.settings import Settings


class Budget:
    def __init__(self, settings: Settings, unit: str) -> None:
        self.settings = settings
        self._unit = unit
        self._files = self._bytes = 0

    def spend(self, size: int, files: int = 1) -> None:
        self._files += files
        self._bytes += size
        self.settings.check("max_files", self._files, f"the number of files of {self._unit}")
        self.settings.check("max_unpacked_bytes", self._bytes, f"the size of {self._unit}")
