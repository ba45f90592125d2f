"""How a row's features move the inputs of a network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.domains.table.exact.cells import Cells, ends_of
from harness.domains.table.rows.region import Region


@dataclass(frozen=True)
class NetworkInputs:
    # Given rows, the inputs as the model's own steps compute them.
    of: Callable[[NDArray[Any]], NDArray[Any]]
    cells: Mapping[int, Cells]
    # Given one row's inputs, how far each may lie from where it is, or from the line that its cells describe.
    errors: Callable[[NDArray[Any]], NDArray[Any]]

    def box(self, region: Region, inputs: NDArray[Any]) -> tuple[Tensor, Tensor]:
        """Return the least and the most that each input can be in the region of one row, which has these inputs."""
        lower, upper = inputs.copy(), inputs.copy()
        low, high = region.low[0, 0].numpy(), region.high[0, 0].numpy()
        for index in region.movable[0, 0].nonzero()[:, 0].tolist():
            cells = self.cells[index]
            edges = np.append(cells.starts, ends_of(region.schema.features[index], cells.starts))
            edges = edges.clip(low[index], high[index])
            for column in cells.levels:
                values = cells.input_at(column, edges)
                lower[column], upper[column] = values.min(), values.max()
        errors = self.errors(inputs)
        return torch.from_numpy(lower - errors), torch.from_numpy(upper + errors)

    def differentiable(self, rows: Tensor) -> Tensor:
        """Return the inputs, with their gradient by the features."""
        rows = rows.cpu()
        inputs = torch.from_numpy(self.of(rows.detach().numpy()))
        features, columns, slopes = self._lines
        return inputs.index_add(1, columns, (rows - rows.detach())[:, features].nan_to_num(0) * slopes)

    @cached_property
    def _lines(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the feature, the position and the slope of each input that has a slope."""
        lines = [
            (index, column, slope)
            for index, cells in self.cells.items()
            for column, slope in cells.slopes.items()
            if slope
        ]
        features, columns, slopes = torch.tensor(lines, dtype=torch.float64).reshape(-1, 3).T
        return features.long(), columns.long(), slopes
