"""Builds the objects that a hub sends to its managed clusters. Nothing here contacts a cluster."""
