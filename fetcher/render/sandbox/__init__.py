"""Runs helm and kustomize with bounded time and memory, and no access to files or the network."""
