"""Users' own models: finding their files, loading them, and fitting them to [0, 1] NCHW inputs."""
