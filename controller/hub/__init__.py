"""What runs on a hub: the builders of the objects that it sends to its managed clusters.

The commands use the builders without the extra `controller`, so a builder never contacts a cluster.
"""
