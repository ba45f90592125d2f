# CIFAR-10's photos in 10 classes, by Krizhevsky, Nair and Hinton: 50,000 training and 10,000 test images.
name: cifar10
samples: 1000
budgets: {linf: 1/255, l2: 0.15, l1: 2, l0: 3, patch: 2, spatial: 30, colour: 0.2, single_pixel: 1, boundary: 0.3}
training: {epochs: 6, batch_size: 64, lr: 0.005, weight_decay: 0.05, shift: 2, flip: true}
hardening: {pgd_eps: 8/255, noise: 0.12}
grid: [1, 2, 4, 8]
customary_budgets: {linf: 8/255, l2: 0.5, l1: 12, l0: 10, patch: 5, spatial: 30, colour: 0.4}
