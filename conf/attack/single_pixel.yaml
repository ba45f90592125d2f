_target_: harness.attacks.single_pixel.SinglePixel
eps: null  # always one pixel
curve: []
positions: 1000  # how many pixels a repeat may try
