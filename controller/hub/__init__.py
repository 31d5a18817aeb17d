"""What runs on a hub: the controller that places Subscriptions, and builders of other works.

`dispatcher` is the controller's entry point. The commands use the builders (`manifestwork`,
`argocd_pull`, `argocd_register` and `names`) without the extra `controller`, so a builder never
contacts a cluster.
"""
