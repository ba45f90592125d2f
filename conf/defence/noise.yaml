noise: 0.1
