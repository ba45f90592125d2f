# Rounding of pixel values.
bits: 3
