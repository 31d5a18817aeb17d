"""Changes the cluster for one Subscription: applies objects, runs hooks and prunes."""
