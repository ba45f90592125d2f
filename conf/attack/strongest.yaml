_target_: harness.domains.image.attacks.strongest.StrongestOnImages
eps: null  # default: the dataset's for the norm
curve: []  # more budgets, or grid for the dataset's
norm: null  # images: linf (default), l2, l1 or l0; tables: l0 (default), linf or l2; texts: characters (default) or words
access: null  # the most that it uses of a model: gradients (default), scores or labels
queries: null  # hard limit per sample without gradients; default: 5000 for images, 4000 for tables, 1000 for texts
seconds: null  # for tables: the time limit of the solver per row; default: 10
targeted: null  # for texts and tables: true aims each sample at a random other class
part: null  # of a pair of texts: both (default), first or second
alphabet: null  # the characters that it may write in a text; default: a to z, the space, and those of the text
