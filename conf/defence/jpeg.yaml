jpeg: 75
