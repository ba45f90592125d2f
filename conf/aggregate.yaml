defaults:
  - _self_
  - selection
  - scope
  - workspace

# The data whose runs are used, by a name or glob that `harness list` shows. Default: the models' own, or else the
# latest that all were evaluated on.
dataset: null
# Break every figure down by `class`, or by columns of your data, as in `'slices=[class,site]'`.
slices: []
# The stored model by whose corruption errors the others' are divided, which gives mCE. Default: `alexnet` on
# ImageNet-C, and otherwise none.
baseline: null
# Compare groups of models that share these settings or tags, as in `by=framework` or `'by=[recipe,epochs]'`.
by: null
# The queries per second that an API allows, such as `10` or `1/60`. The report then gives the time that one success
# costs an attacker.
rate_limit: null
# Attack more samples until the answer is clear or the data ends. This implies `fill=true`.
settle: false
# The reports to write: `.json`, `.csv`, `.md`, `.tex` or `.html`, or the main figure as `.svg`, `.png` or `.pdf`.
out: []
# Print the full report, and not only the verdict and one table.
details: false
# Log the comparison or card to the store. `save=false` works on a read-only store.
save: true
# Compute a saved comparison again from the same runs. Give its run id, the start of that id, or `last`.
reproduce: null
# Add `models` to a saved comparison, under the same attacks and protocol. Give its run id, or `last`.
extend: null
# A CSV file of success rates to compare in place of stored runs.
table: null
# What the numbers in `table` are: `success` rates, or an `accuracy` to convert. Needed where the file leaves a doubt.
rates: null
# The encoding of `table`, such as `shift_jis`. Default: UTF-8, UTF-16 or Windows-1252.
encoding: null
