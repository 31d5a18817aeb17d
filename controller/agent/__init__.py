"""The controller that keeps one cluster's local Subscriptions applied."""
