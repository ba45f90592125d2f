"""AdvGLUE's tasks, and which of them a model can do.

Wang et al. 2021, "Adversarial GLUE: A Multi-Task Benchmark for Robustness Evaluation of Language Models",
https://arxiv.org/abs/2111.02840
"""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.core.errors import HarnessError
from harness.domains.model_classes import ModelClasses, same_name


@dataclass(frozen=True)
class Task:
    # A sample is one text, or a pair.
    parts: int
    # The classes are in the order of the file's labels, which is GLUE's.
    classes: tuple[str, ...]


INFERENCE = Task(2, ("entailment", "neutral", "contradiction"))
ENTAILMENT = Task(2, ("entailment", "not_entailment"))
TASKS = {
    "sst2": Task(1, ("negative", "positive")),
    "qqp": Task(2, ("not_duplicate", "duplicate")),
    "mnli": INFERENCE,
    "mnli-mm": INFERENCE,
    "qnli": ENTAILMENT,
    "rte": ENTAILMENT,
}


def fitting_tasks(present: Sequence[str], model: ModelClasses) -> list[str]:
    """Choose the tasks by the names of the model's classes, or else by their number and whether it takes pairs."""
    tasks = {name: TASKS[name] for name in present if name in TASKS}
    if model.names:
        fitting = [name for name, task in tasks.items() if _has_classes(task, model.names)]
        reason = f"the model's classes ({', '.join(model.names[:5])}) are those of none"
    else:
        fitting = [
            name
            for name, task in tasks.items()
            if model.outputs in (None, len(task.classes)) and model.parts in (None, task.parts)
        ]
        reason = "the model's classes have no names that would tell which it can do"
    if len({tasks[name] for name in fitting}) != 1:
        raise HarnessError(
            f"The data holds several tasks, and {reason}. Set dataset.task to one of {', '.join(fitting or present)}."
        )
    return fitting


def _has_classes(task: Task, names: Sequence[str]) -> bool:
    has_each = all(any(same_name(wanted, name) for name in names) for wanted in task.classes)
    return has_each and len(names) == len(task.classes)
