"""A glance at a network: a few rows, which show whether it is of the ordinary kind.

An ordinary network returns logits, or an activation of them that can be stripped. It has gradients, draws no random
numbers, and scores a sample alone as in any batch. A glance finds nothing else: at anything unusual, an error
included, it gives up and leaves the network to the full checks.

It can miss what is rare. So it serves for a network that has had the full checks, and in the brief checks.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from harness.core.behaviour import CHECKS_VERSION, Behaviour
from harness.core.origin import Interface
from harness.models.alone import ALONE_NOTE, differ
from harness.models.fitting import Fitted, fit
from harness.models.inputs import Adapter
from harness.models.network import Network, Samples
from harness.models.remembered import remembering
from harness.models.scores import LOGIT_NOTE, STRIPPED_NOTE
from harness.models.seeding import generator_states, seeded

# The smallest batch that any model takes. Some squeeze away a batch axis of 1.
PAIR = 2


class NeedsFullChecks(BaseException):
    """The brief checks have met something unusual. An `Exception` would be taken for a fault of the user's model."""


@dataclass
class SameAnswers:
    """A watch for inputs that come again and score otherwise, as a sample does for its prediction and its gradient."""

    # By the hash of each input.
    first_logits: dict[int, Tensor] = field(default_factory=dict)

    def __call__(self, batch: Tensor, logits: Tensor) -> None:
        logits, keys = logits.detach().clone(), (hash(row.tobytes()) for row in batch.detach().cpu().numpy())
        if differ(torch.stack(list(map(self.first_logits.setdefault, keys, logits))), logits):
            raise NeedsFullChecks


def was_found_ordinary(behaviour: Behaviour) -> bool:
    """Return whether the checks of this version have found nothing that a glance could miss."""
    is_unusual = behaviour.random or behaviour.from_probabilities or ALONE_NOTE in behaviour.notes
    return behaviour.checks_version == CHECKS_VERSION and behaviour.access == "gradients" and not is_unusual


def fitted_on_a_pair(
    adapter: Adapter, network: Network, interface: Interface, samples: Samples, batch_size: int | None
) -> Fitted | None:
    """Fit the network on the first two samples, for predictions alone. None if they show anything unusual."""
    pair = samples.batch[:PAIR].to(network.device)
    with seeded(0, network.device):
        return _plainly_fitted(adapter, network, interface, samples, batch_size, pair, [pair])


def fitted_at_a_glance(
    adapter: Adapter, network: Network, interface: Interface, samples: Samples, batch_size: int | None
) -> Fitted | None:
    """Fit the network on the samples, and on the last of them beside noise. None unless the network is ordinary."""
    with seeded(0, network.device):
        real = samples.batch.to(network.device)
        pair = torch.cat([real[-1:], adapter.noise(1, tuple(real.shape[1:])).to(network.device)])
        fitted = _plainly_fitted(adapter, network, interface, samples, batch_size, pair, [real, pair])
        return fitted if fitted and _is_steady(fitted, len(real)) else None


def _plainly_fitted(
    adapter: Adapter,
    network: Network,
    interface: Interface,
    samples: Samples,
    batch_size: int | None,
    pair: Tensor,
    probes: Sequence[Tensor],
) -> Fitted | None:
    may_have_gradients = adapter.has_brief_attacks and network.framework in ("torch", "tensorflow")
    if not may_have_gradients or batch_size == 1 or interface.has_threshold or interface.multi_label:
        return None
    states = generator_states(network.device)
    try:
        with remembering(network) as network:
            first = fit(adapter, network, interface, samples, batch_size, first=pair, probes=[pair])
            if not _is_plain(first):
                return None
            started = time.perf_counter()
            network = _with_one_pass(network, is_stripped=STRIPPED_NOTE in first.logits.notes)
            fitted = fit(adapter, network, interface, samples, batch_size, first=pair, probes=probes)
            fitted.classifier.seconds_per_row = (time.perf_counter() - started) / len(probes[0])
    except Exception:
        # The full checks meet this error too, and explain it.
        return None
    is_alike = _is_plain(fitted) and fitted.logits.notes == first.logits.notes
    return fitted if is_alike and generator_states(network.device) == states else None


def _is_plain(fitted: Fitted) -> bool:
    """Whether the outputs are read as logits. Scores that are never negative might be squashed, as more rows show."""
    logits, on_probes = fitted.logits, fitted.probe_logits
    if fitted.spellings or logits.operating_point or logits.multi_label:
        return False
    return set(logits.notes) <= {STRIPPED_NOTE, LOGIT_NOTE} and bool(on_probes.isfinite().all() & (on_probes < 0).any())


def _with_one_pass(network: Network, *, is_stripped: bool) -> Network:
    """Return the network such that its outputs and any logits behind them take one pass, and not one each."""
    if is_stripped and (paired := network.with_logits()):
        return replace(network, function=lambda inputs: paired(inputs)[0])
    return replace(network, with_logits=lambda: None)


def _is_steady(fitted: Fitted, count: int) -> bool:
    """Whether the noise has a gradient, and some of the `count` samples and the noise score the same a second time.

    That second time they are in other company or in none, so it shows both randomness and a batch's influence.
    """
    function, probes, logits = fitted.logits.function, fitted.probes, fitted.probe_logits
    rows = list(range(0, count - PAIR, 2))
    noise = probes[-1:].clone().requires_grad_()
    try:
        with torch.no_grad():
            alone = [function(probes[[row]]) for row in rows]
        with torch.enable_grad():
            of_noise = function(noise)
            torch.autograd.grad(of_noise[:, 0].sum(), noise)
    except Exception:
        return False
    return not differ(torch.cat([*alone, logits[[count]], of_noise.detach()]), logits[[*rows, count - 1, -1]])
