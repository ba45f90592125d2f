threshold: null  # it gives class 1, or that of evade, above this probability; one output that is none keeps its units
false_positive_rate: null  # chooses that threshold, on harmless samples that do not measure it
