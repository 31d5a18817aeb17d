"""The discover stage: finds what there is to render under a Subscription's path."""
