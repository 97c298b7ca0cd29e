"""Questions about a model: what its priors imply and decide, and how well it fits."""
