# Choosing stored models

# The models to use, by names, globs or run ids, as in `'models=[torch-*,best]'`. Default: every model.
models: []
# The models to leave out, written as in `models`.
exclude: []
# Keep only the models with this setting or tag, as in `where.framework=torch`, `where.tags.team=vision` or
# `'where.seed=[0,1]'`.
where: {}
