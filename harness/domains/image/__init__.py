"""Images, as NCHW pixels in [0, 1]."""
