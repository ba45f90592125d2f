models: []  # names, globs or run ids; default: every model
exclude: []
where: {}  # a setting or tag that models must have, as where.KEY=VALUE or where.KEY=[A,B]
