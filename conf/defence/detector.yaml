detector: 25
