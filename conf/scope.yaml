attacks: []  # such as fgsm, fgsm@0.2 or boundary:steps=500; default: all that the models have met, else strongest
evade: []  # the class that the attacker wants to escape; default: none, unless more of the models have runs with one
protocol:  # default: the most that the compared runs were asked for
  samples: null
  repeats: null
  seed: null
fill: false  # attack whatever is missing
