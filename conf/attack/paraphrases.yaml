_target_: harness.domains.text.attacks.paraphrases.Paraphrases
eps: null  # the most paraphrases of a text that are tried; default: all
curve: []  # more such numbers
path: null  # a file with a row for each paraphrase: its text, and the id or the original of the text that it rewords
