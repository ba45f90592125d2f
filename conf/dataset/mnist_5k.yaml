defaults:
  - mnist
  - _self_

name: mnist_5k
samples: 500
training: {epochs: 10, batch_size: 64, lr: 0.003}
