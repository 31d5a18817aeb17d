"""One backend per kind of source, and the transport that they share.

Each kind is a folder whose `backend.py` implements the protocol of `fetcher.backend`, with the
logins that only it needs beside it. An entry point in pyproject.toml maps a Channel's type to the
backend's class.
"""
