name: mnist
samples: 1000
# Default attack.eps: an attack's own entry, else that of its norm.
budgets: {linf: 0.1, l2: 1.5, l1: 10, l0: 8, single_pixel: 1, boundary: 2}
training: {epochs: 5, batch_size: 128, lr: 0.002, weight_decay: 0.0, shift: 0, flip: false}
