# A model's threshold

# The model answers class 1, or the class of `evade`, where its probability of that class is above this value. A single
# output that is no probability keeps its own units. A multi-label model also takes a list, or values by name as in
# `{toxic:0.3}`. Default: the model's own decision.
threshold: null
# Choose the threshold at which the model flags this share of the harmless samples, such as 0.01.
false_positive_rate: null
