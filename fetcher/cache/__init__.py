"""What caches are built from: memory, disk and Redis tiers, and the sharing of running work."""
