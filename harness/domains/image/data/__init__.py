"""Datasets: images in [0, 1], labels, stable sample ids and a content hash."""
