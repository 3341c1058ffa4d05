"""The data sets: their files, splits and batches."""
