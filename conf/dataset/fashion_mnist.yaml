# Fashion-MNIST's clothes, by Xiao, Rasul and Vollgraf: 60,000 training and 10,000 test images.
name: fashion_mnist
samples: 1000
budgets: {linf: 0.03, l2: 0.5, l1: 4, l0: 5, patch: 3, spatial: 30, colour: 0.2, single_pixel: 1, boundary: 1}
training: {epochs: 10, batch_size: 128, lr: 0.002, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 0.1, noise: 0.25}
grid: [0.5, 1, 2, 3]
customary_budgets: {linf: 0.1, l2: 1, l1: 10, l0: 12, patch: 5, spatial: 30, colour: 0.4}
