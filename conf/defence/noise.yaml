# Gaussian noise on images.
noise: 0.1
