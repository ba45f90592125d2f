defaults:
  - mnist
  - _self_

name: fashion_mnist
budgets: {linf: 0.03, l2: 0.5, l1: 4, l0: 5, boundary: 1}
training: {epochs: 10}
hardening: {pgd_eps: 0.1}
customary_budgets: {linf: 0.1, l2: 1}
