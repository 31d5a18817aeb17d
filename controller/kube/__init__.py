"""A client for the Kubernetes API that handles objects of any kind as plain dicts."""
