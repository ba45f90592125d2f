# Choosing stored runs

# The attacks to use, each as `NAME[:KEY=VALUE...][@BUDGET]`, as in `'attacks=[fgsm,pgd:steps=50@0.1]'`. Default: all
# that have run on the models, or else `strongest`.
attacks: []
# The class that the attacker wants to escape, by name or number. This chooses the runs that were made with the same
# `evade`. Default: that of most models' runs, and none at a tie.
evade: []
protocol:
  # How many samples to use, or `all`. Default: the most that the runs were asked for.
  samples: null
  # How many repeats of each attack to use. Default: the most that the runs were asked for.
  repeats: null
  # Use the runs that were made with this `protocol.seed`. Default: that of the runs.
  seed: null
# Run the attacks that the store lacks for this request. Without this key, a missing run is an error.
fill: false
