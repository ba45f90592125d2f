_target_: harness.domains.text.attacks.synonyms.Synonyms
eps: null  # the largest share of the words that it swaps; default: 0.25
curve: []  # more budgets, or grid for the dataset's
access: gradients  # the most that it uses of a model: gradients, scores or labels
queries: 1000  # hard limit per sample; a gradient counts as two
senses: 2  # how many of a word's commonest senses give synonyms
part: both  # of a pair: both, first or second
targeted: false  # true aims each sample at a random other class
