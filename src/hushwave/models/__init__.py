"""The networks, each with the interface (spectrum, *state) -> (spectrum, *state)."""
