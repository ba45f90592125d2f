"""Functions that select, reword or flatten a report's blocks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.report.blocks import (
    Answer,
    Bars,
    Block,
    Bullets,
    Chart,
    Commands,
    Examples,
    Level,
    Notes,
    Paragraph,
    Picture,
    Report,
    Section,
    Table,
    Warnings,
)


def shown(blocks: Sequence[Block], level: Level = Level.DETAIL, *, pictures: bool = False) -> list[Block]:
    """The blocks that have content and that a format of this level shows."""
    kept: list[Block] = []
    for block in blocks:
        if isinstance(block, Bars) and block.table and not pictures:
            block = block.table
        if isinstance(block, Answer | Section):
            block = replace(block, blocks=shown(block.blocks, level, pictures=pictures))
        if block.level <= level and _has_content(block) and (pictures or not isinstance(block, Picture)):
            kept.append(block)
    return kept


def reworded(report: Report, reword: Callable[[str], str]) -> Report:
    """Apply `reword` to the report's sentences, and not to its titles, cells or commands."""

    def changed(block: Block) -> Block:
        match block:
            case Answer() | Section():
                return replace(block, blocks=list(map(changed, block.blocks)))
            case Paragraph():
                return replace(block, text=reword(block.text))
            case Bullets() | Notes():
                return replace(block, lines=list(map(reword, block.lines)))
            case Table() | Chart():
                return replace(block, caption=reword(block.caption))
        return block

    return replace(report, blocks=list(map(changed, report.blocks)), closing=list(map(changed, report.closing)))


def flattened(blocks: Sequence[Block]) -> list[Block]:
    """The blocks without their sections, the answer first. This is for the formats that have no headings."""
    flat = [inner for block in blocks for inner in (flattened(block.blocks) if isinstance(block, Section) else [block])]
    return sorted(flat, key=lambda block: (not isinstance(block, Answer), block.level))


def _has_content(block: Block) -> bool:
    match block:
        case Answer():
            return bool(block.headline or block.blocks)
        case Section():
            return bool(block.blocks)
        case Paragraph():
            return bool(block.text)
        case Bullets() | Notes() | Commands():
            return bool(block.lines)
        case Chart():
            return bool(block.panels)
        case Examples():
            return bool(block.examples)
        case Table() | Warnings():
            return bool(block.rows)
    return True
