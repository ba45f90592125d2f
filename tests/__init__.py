import os

from harness.store.mlflow.environment import DEFAULTS

# Tests import and call MLflow themselves, and it must not call out then either.
os.environ |= DEFAULTS
