_target_: harness.attacks.boundary.Boundary
eps: null  # L2; default: the dataset's; inf stops at the misclassified start
curve: []  # more budgets
stop_early: true  # false runs every step, which answers any budget and gives median distances
steps: 5000
spherical_step: 0.01
source_step: 0.01
