"""Kubernetes controllers that deliver Subscriptions by calling the service."""
