"""From arrays, data sets, loaders and images to batches."""
