bits: 3
