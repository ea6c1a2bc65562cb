"""The result rows and the summary of a federated run. Field names are the column names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from uavsim.missions.federated.forecast import SampleTransfer
from uavsim.missions.federated.phase import PhaseTask
from uavsim.missions.federated.planning import ExchangeEstimate
from uavsim.results import CategoricalColumn, ResultTable


class RoundRow(NamedTuple):
    round: int
    start_s: float
    end_s: float
    uavs: int
    updates: int
    samples: int
    missed_samples: int
    unavailable_samples: int
    unreachable_samples: int
    loss: float
    accuracy: float


class UpdateRow(NamedTuple):
    round: int
    uav: int
    samples: int
    status: str
    start_s: float
    end_s: float
    download_s: float
    compute_s: float
    upload_s: float
    restarts: int


class TransferRow(NamedTuple):
    decision: int
    source: int
    target: int
    samples: int
    bits: float
    status: str
    start_s: float
    end_s: float
    queue_s: float
    wait_s: float
    hops: int
    restarts: int


class PlanRow(NamedTuple):
    time_s: float
    uavs: int
    samples: int
    samples_to_move: int
    transport_cost_s: float
    no_exchange_s: float
    equation_5_s: float
    objective_s: float
    lower_bound_s: float
    forecast_without_s: float
    forecast_with_s: float
    goes_ahead: int
    status: str
    note: str
    solve_s: float

    @classmethod
    def from_estimate(cls, estimate: ExchangeEstimate) -> PlanRow:
        solution, evaluation, solve_s = estimate.decision
        return cls(
            time_s=estimate.time_s,
            uavs=len(evaluation.plan),
            samples=int(evaluation.plan.sum()),
            samples_to_move=evaluation.samples_moved,
            transport_cost_s=evaluation.transport_cost_s,
            no_exchange_s=evaluation.no_exchange_s,
            equation_5_s=evaluation.equation_5_s,
            objective_s=evaluation.objective_s,
            lower_bound_s=math.nan if solution.lower_bound_s is None else solution.lower_bound_s,
            forecast_without_s=estimate.without_exchange_s,
            forecast_with_s=estimate.with_exchange_s,
            goes_ahead=estimate.should_exchange,
            status=solution.status,
            note=str(solution.note or ""),
            solve_s=solve_s,
        )


@dataclass
class FederatedRecords:
    round_rows: list[RoundRow] = field(default_factory=list)
    update_rows: list[UpdateRow] = field(default_factory=list)
    transfer_rows: list[TransferRow] = field(default_factory=list)
    candidate_rows: list[PlanRow] = field(default_factory=list)
    decision_rows: list[PlanRow] = field(default_factory=list)
    exchange_s: float = 0.0
    disconnected_s: float = 0.0
    solve_s: float = 0.0

    def add_update(self, round_number: int, uav: int, sample_count: int, task: PhaseTask) -> None:
        start_s, downloaded_s, trained_s, uploaded_s, *_ = *task.step_times_s, math.nan, math.nan, math.nan
        times_s = start_s, task.end_s, downloaded_s - start_s, trained_s - downloaded_s, uploaded_s - trained_s
        self.update_rows.append(UpdateRow(round_number, uav, sample_count, task.status, *times_s, task.restart_count))

    def add_transfer(self, transfer: SampleTransfer, task: PhaseTask) -> None:
        """Record `transfer` as a part of the latest decision."""
        source, target, bits, sample_count = transfer
        queue_s, wait_s = sum(job.queue_s for job in task.jobs), sum(job.wait_s for job in task.jobs)
        hop_count, decision_index = sum(job.hop_count for job in task.jobs), len(self.decision_rows) - 1
        outcome = task.status, task.start_s, task.end_s, queue_s, wait_s, hop_count, task.restart_count
        self.transfer_rows.append(TransferRow(decision_index, source, target, sample_count, bits, *outcome))

    def build_tables(self) -> dict[str, ResultTable]:
        return {
            "rounds": _build_table(RoundRow, self.round_rows),
            "updates": _build_table(UpdateRow, self.update_rows),
            "transfers": _build_table(TransferRow, self.transfer_rows),
            "moments": _build_table(PlanRow, self.candidate_rows),
            "decisions": {"decision": np.arange(len(self.decision_rows)), **_build_table(PlanRow, self.decision_rows)},
        }

    def build_summary(self, planned_round_count: int) -> dict[str, Any]:
        """Return the summary. `total_time_s` is None unless all `planned_round_count` rounds were completed."""
        rounds, first_row = self.round_rows, self.decision_rows[0] if self.decision_rows else None
        trained_count = sum(row.samples for row in rounds)
        excluded_count = sum(row.missed_samples + row.unavailable_samples + row.unreachable_samples for row in rounds)
        delivered_update_count = sum(row.status == "delivered" for row in self.update_rows)
        return {
            "total_time_s": rounds[-1].end_s if len(rounds) == planned_round_count else None,
            "waiting_s": first_row and first_row.time_s,
            "exchange_s": self.exchange_s,
            "rounds_s": sum((row.end_s - row.start_s for row in rounds), 0.0),
            "out_of_reach_s": self.disconnected_s,
            "equation_5_s": first_row and (first_row.equation_5_s if first_row.goes_ahead else first_row.no_exchange_s),
            "no_exchange_s": first_row and first_row.no_exchange_s,
            "rounds": len(rounds),
            "accuracy": rounds[-1].accuracy if rounds and not math.isnan(rounds[-1].accuracy) else None,
            "trained_share": trained_count / sample_count if (sample_count := trained_count + excluded_count) else None,
            "updates": delivered_update_count,
            "updates_missed": len(self.update_rows) - delivered_update_count,
            "samples_moved": sum(row.samples for row in self.transfer_rows if row.status == "delivered"),
            "samples_undelivered": sum(row.samples for row in self.transfer_rows if row.status != "delivered"),
            "decisions": len(self.decision_rows),
            "exchanges": sum(row.goes_ahead for row in self.decision_rows),
            "called_off": sum(row.samples_to_move > 0 and not row.goes_ahead for row in self.decision_rows),
            "solver_note": next((row.note for row in self.decision_rows if row.note), None),
            "solve_s": self.solve_s,
        }


def _build_table(row_class: type, rows: Sequence[tuple[Any, ...]]) -> ResultTable:
    return {
        name: CategoricalColumn.from_values(row[index] for row in rows)
        if column_type is str
        else np.array([row[index] for row in rows], column_type)
        for index, (name, column_type) in enumerate(get_type_hints(row_class).items())
    }
