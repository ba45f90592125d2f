# JPEG compression of images.
jpeg: 75
