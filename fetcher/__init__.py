"""The core: the wire models, and the pipeline that resolves a Subscription to manifests."""
