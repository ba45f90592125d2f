_target_: harness.domains.text.attacks.characters.Characters
eps: null  # the most edits of characters; default: 3
curve: []  # more budgets, or grid for the dataset's
access: gradients  # the most that it uses of a model: gradients, scores or labels
queries: 1000  # hard limit per sample; a gradient counts as two
alphabet: null  # the characters that it may write; default: a to z, the space, and those of the text
part: both  # of a pair: both, first or second
targeted: false  # true aims each sample at a random other class
