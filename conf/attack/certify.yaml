_target_: harness.attacks.proofs.certify.Certify
eps: null  # the L2 radius that a run's summary uses; default: sigma
sigma: 0.25  # of the Gaussian noise
draws: 100000  # per sample
selection_draws: 100  # more draws, which pick the class
alpha: 0.001  # the chance that a sample's certificate is wrong
clip: true  # clip noisy samples to their valid range, as recipe=gaussian does
