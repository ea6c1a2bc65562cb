"""The requests that a greedy solver could not place, so that it skips those that cannot fit either."""

from collections import defaultdict

from uavsim.models import ModelProfile
from uavsim.problems import Request


class FailedRequests:
    """Contains the requests equal to an added one, and the tasks of its group that are at least as large."""

    def __init__(self) -> None:
        self._models_by_template = defaultdict[Request, list[ModelProfile]](list)

    def add(self, request: Request) -> None:
        self._models_by_template[request.template].append(request.model)

    def __contains__(self, request: Request) -> bool:
        model = request.model
        for failed_model in self._models_by_template.get(request.template, ()):
            if model is failed_model or (
                model.input_bits >= failed_model.input_bits and model.macs >= failed_model.macs
            ):
                return True
        return False
