"""Staged rollouts: a change reaches the next clusters only when the earlier ones are ready on it.

`strategy` reads the annotation. `versions` says what is rolled out, and how the works store that.
`stages` decides whose turn it is, and `planner` turns the decision into the works' new content.
"""
