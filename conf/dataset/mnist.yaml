# MNIST's handwritten digits, by LeCun, Cortes and Burges: 60,000 training and 10,000 test images.
name: mnist
samples: 1000
# Default attack.eps: an attack's own entry, or else that of its norm.
budgets: {linf: 0.1, l2: 1.5, l1: 10, l0: 8, patch: 4, spatial: 30, colour: 0.2, single_pixel: 1, boundary: 2}
training: {epochs: 5, batch_size: 128, lr: 0.002, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 0.2, noise: 0.25}
# attack.curve=grid, as multiples of attack.eps.
grid: [0.5, 1, 2, 3]
# The budgets of published results.
customary_budgets: {linf: 0.3, l2: 2, l1: 10, l0: 12, patch: 5, spatial: 30, colour: 0.4}
