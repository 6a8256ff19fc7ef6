"""Presets, named TASK-ALGORITHM.yaml. The comment on the first line describes each."""

from pathlib import Path


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.yaml"))}
