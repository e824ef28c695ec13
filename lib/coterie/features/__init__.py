"""Features for fusion, from the raw posts, profiles and edges of each network."""
