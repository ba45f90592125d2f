"""Several processes that use a store at the same moment."""

from tests.support import run_process

# They are forked after the imports, which would otherwise take seconds each and spread their starts.
PROGRAM = """
import multiprocessing
import mlflow.store.tracking.sqlalchemy_store
import harness.store.mlflow.store
from harness.store import open_store
{imports}

def work(number):
    start.wait()
    {statement}

context = multiprocessing.get_context("fork")
start = context.Barrier({processes})
workers = [context.Process(target=work, args=[number]) for number in range({processes})]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
assert not any(worker.exitcode for worker in workers)
"""


def run_together(imports, statement, *, processes):
    """Each process runs `statement` with its own `number`, from 0."""
    run_process("-c", PROGRAM.format(imports=imports, statement=statement, processes=processes)).ok()
