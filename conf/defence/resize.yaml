# Random shrinking of images.
resize: 0.85
