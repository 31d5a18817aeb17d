"""The pin and open stages: from a moving name in a source to files that a renderer can read."""
