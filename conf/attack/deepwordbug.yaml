_target_: harness.domains.text.attacks.deepwordbug.DeepWordBug
eps: null  # the most edits of characters; default: 30
curve: []  # more budgets, or grid for the dataset's
queries: 1000  # hard limit per sample
part: both  # of a pair: both, first or second
targeted: false  # true aims each sample at a random other class
