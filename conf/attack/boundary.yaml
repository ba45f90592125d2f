_target_: harness.attacks.black_box.boundary.Boundary
eps: null  # L2; default: the dataset's; inf stops at the misclassified start
curve: []  # more budgets, or grid for the dataset's
stop_early: true  # false runs to the end, which answers any budget and gives median distances
steps: 5000
spherical_step: 0.01
source_step: 0.01
targeted: false  # true aims each sample at a random other class
queries: null  # hard limit per sample
