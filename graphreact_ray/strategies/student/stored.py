"""What a cascade keeps in its run, and beside its graph."""

from pydantic import ValidationError

from graphreact_ray.errors import InputError
from graphreact_ray.storage import Folder
from graphreact_ray.strategies.student.constants import CascadeConstants

CONSTANTS = "constants.json"
PRIOR = "prior.safetensors"
_FORMAT_1_HOPS = 6


def read_constants(folder: Folder) -> CascadeConstants:
    """The constants that a cascade began with. One that has stored none has the defaults."""
    if not folder.exists(CONSTANTS):
        return CascadeConstants()
    try:
        return CascadeConstants.model_validate(folder.read_json(CONSTANTS))
    except ValidationError:
        raise InputError(f"{folder}/{CONSTANTS} is damaged. Restore it, or start a run in another folder.") from None


def smoothed_name(weight: float, hops: int) -> str:
    """Graph format 1 has no hops in the name, and means six."""
    return f"smoothed-{weight:g}" if hops == _FORMAT_1_HOPS else f"smoothed-{weight:g}-{hops}"
