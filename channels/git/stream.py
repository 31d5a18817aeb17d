"""What a Git server sends, as bytes and as pkt-lines."""

import re
from collections.abc import Iterable, Iterator

from fetcher.settings import Settings

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")


class Malformed(Exception):
    """The server sent what Git would not. The text says what, in words of our own."""


class Truncated(Exception):
    """The answer ended before it was whole."""


class Refused(Exception):
    """The server turned the request down. Its `words` are for matching, never for showing."""

    def __init__(self, server_text: bytes = b"") -> None:
        super().__init__()
        self.server_text = server_text


class Stream:
    def __init__(self, chunks: Iterable[bytes], settings: Settings) -> None:
        self._chunks = filter(None, chunks)
        self._settings = settings
        self._chunk = b""
        self._at = 0
        self._received = 0

    @property
    def position(self) -> int:
        return self._received - len(self._chunk) + self._at

    def at_end(self) -> bool:
        if self._at == len(self._chunk):
            self._chunk, self._at = next(self._chunks, b""), 0
            self._received += len(self._chunk)
            self._settings.check("max_pack_bytes", self._received, "the Git server's answer")
        return not self._chunk

    def take(self, most: int) -> bytes:
        """One byte at least."""
        if self.at_end():
            raise Truncated
        piece = self._chunk[self._at : self._at + most]
        self._at += len(piece)
        return piece

    def put_back(self, count: int) -> None:
        """Undo the end of the last `take`."""
        self._at -= count

    def exactly(self, count: int) -> bytes:
        content = b""
        while len(content) < count:
            content += self.take(count - len(content))
        return content

    def drain(self) -> None:
        """Read to the end, which lets an HTTP connection be used again."""
        while not self.at_end():
            self._at = len(self._chunk)

    def packet(self) -> bytes | None:
        """The next pkt-line; None for one that ends a section."""
        head = self.exactly(4)
        if not _LENGTH.fullmatch(head):
            raise Malformed("text that is not Git's protocol")
        length = int(head, 16)
        if length < 4:
            return None
        content = self.exactly(length - 4)
        if content.startswith(b"ERR "):
            raise Refused(content)
        return content

    def section(self) -> Iterator[bytes]:
        while (content := self.packet()) is not None:
            yield content
