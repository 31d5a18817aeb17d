"""What the agent adds on a managed cluster, where a hub sends it Subscriptions. Start at `link`."""
