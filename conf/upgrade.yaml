# See workspace.yaml.
store: null
