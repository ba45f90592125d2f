_target_: harness.domains.image.attacks.single_pixel.SinglePixel
eps: null  # always one pixel
curve: []  # more budgets, or grid for the dataset's
positions: 1000  # how many pixels a repeat may try
targeted: false  # true aims each sample at a random other class
queries: null  # hard limit per sample
