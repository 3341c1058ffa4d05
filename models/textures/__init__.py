"""The texture model: its two designs, how each is learned, and their classifiers."""
