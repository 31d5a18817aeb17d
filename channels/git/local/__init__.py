"""Reads working copies and repositories on this machine, for the commands alone.

It has no entry point. A command wraps the Git backend in a `LocalBackend` (backend.py) for its own
process, so no request and no setting can make the service read a path.

A `checkout` is a folder with the `repository` that it is in, if there is one. Its `tree` holds what
`git add -A && git commit` would commit, from the files on disk, the `index`, the `rules` for
ignoring and attributes, and Git's `conversion` of content. No `git` and no filter program is run,
and nothing is written. A commit is read from the repository's `objects` instead (commits.py).
"""
