"""Named image datasets, and users' arrays, folders and lists of images."""
