"""Pure transformations that hand objects from a hub to its managed clusters."""
