"""Each user's circles of friends, and the tags that name them."""
