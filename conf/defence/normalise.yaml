normalise: true
