"""The record of what each Subscription has put into the cluster, and where it is stored."""
