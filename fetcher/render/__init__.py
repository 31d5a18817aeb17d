"""The render stage: turns plain files, kustomizations and charts into Kubernetes objects."""
