"""Runs helm and kustomize with limits on time and memory, and on their access to files and TCP."""
