# Training on clean images, with the dataset's settings.
name: standard
epochs: ${dataset.training.epochs}
batch_size: ${dataset.training.batch_size}
lr: ${dataset.training.lr}
weight_decay: ${dataset.training.weight_decay}
shift: ${dataset.training.shift}
flip: ${dataset.training.flip}
noise: 0.0
pgd_eps: 0.0
pgd_steps: 7
