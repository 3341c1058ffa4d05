"""Three exact ways to compute a structured convolution, and the choice among them."""
