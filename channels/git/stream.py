"""Reads a Git server's response as bytes or as pkt-lines, within the size limit."""

import re
from collections.abc import Iterable, Iterator

from fetcher.settings import Settings

_LENGTH = re.compile(rb"[0-9a-fA-F]{4}")


class Malformed(Exception):
    """The response is not valid Git. The message continues "the server sent", in our own words."""


class Truncated(Exception):
    """The response ended before it was complete."""


class Refused(Exception):
    """The server refused the request. `server_text` is for matching only, and is never shown."""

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
        """Read between one and `most` bytes."""
        if self.at_end():
            raise Truncated
        piece = self._chunk[self._at : self._at + most]
        self._at += len(piece)
        return piece

    def put_back(self, count: int) -> None:
        """Unread the last `count` bytes of the latest `take`."""
        self._at -= count

    def exactly(self, count: int) -> bytes:
        content = b""
        while len(content) < count:
            content += self.take(count - len(content))
        return content

    def rest(self) -> Iterator[bytes]:
        while not self.at_end():
            yield self.take(len(self._chunk))

    def drain(self) -> None:
        """Read to the end, which lets an HTTP connection be used again."""
        while not self.at_end():
            self._at = len(self._chunk)

    def packet(self, head: bytes = b"") -> bytes | None:
        """Read the next pkt-line, or the rest of it after `head`. None if it ends a section."""
        head = head or self.exactly(4)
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
            if content:
                yield content
