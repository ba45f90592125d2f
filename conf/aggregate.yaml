defaults:
  - _self_
  - selection
  - scope
  - workspace

dataset: null  # the data to compare on, by the name that `harness list` shows; default: what the models share
slices: []  # class, or columns of your data, to break every metric down by
baseline: null  # for mCE: a stored model, or alexnet on ImageNet-C
by: null  # settings or tags to group by, such as framework or [recipe,epochs]
rate_limit: null  # queries per second that an API allows, such as 10 or 1/60, for the attacker's time
settle: false  # attack more samples until there is a winner or the data ends
out: []  # files to write: .json, .csv, .md, .tex, .html, or the main figure as .svg, .png, .pdf
details: false  # print the full report, and not only the verdict and one table
save: true  # log the comparison to the store
reproduce: null  # a saved comparison's id, or last
extend: null  # the same, adding the chosen models to it
table: null  # a CSV file of success rates, instead of the store
rates: null  # what that table holds, where it leaves a doubt: success, or accuracy to convert
encoding: null  # of that table, if it is none of UTF-8, UTF-16 and Windows-1252
