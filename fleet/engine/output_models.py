"""Finding the pydantic model behind a run's output schema, for the sake of its validators."""

import json
import pickle
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from fleet.settings import Settings
from fleet.text.names import load_object


def handed_over(settings: Settings) -> Path:
    """The folder in which a script leaves its models for its private worker, which cannot import the script."""
    return settings.home / "redis" / f"{settings.lane}.models"


def find_validators(settings: Settings, name: str, reference: str | None) -> Callable[[Any], object] | None:
    model: type[BaseModel] | None = None
    with suppress(Exception):  # importing the caller's module may raise anything
        if settings.lane and (path := handed_over(settings) / name).exists():
            model = pickle.loads(path.read_bytes())
        elif reference:
            model = load_object(reference)
    return None if model is None else lambda value: model.model_validate_json(json.dumps(value))
