"""Correcting a run's step counts from its measured speed, so that it ends on its time budget."""

import time
from dataclasses import replace

from dpobs.engine.plan import Plan

_WARMUP_STEPS = 4  # a stage's first steps include worker startup, cache filling and compilation
_MIN_INTERVAL_SECONDS = 5
_INTERVAL_FRACTION = 0.02  # of the budget, between two corrections
_TOLERANCE = 0.01  # of the budget; a smaller projected error leaves the plan unchanged


class BudgetController:
    """Rescales the unfinished stages whenever the projected end of the run misses the budget.

    A probe before the run cannot foresee compilation, a slow stream or a machine whose load changes. The learning-rate
    schedules are functions of a stage's progress, so they follow the new step counts.

    Args:
        budget: The duration of the run in seconds, from now.
    """

    def __init__(self, budget: float) -> None:
        self.budget = budget
        self._deadline = time.monotonic() + budget
        self._validation_seconds = 0.0
        self.start_stage()

    def start_stage(self) -> None:
        """Call this before a stage's first step."""
        self._stage_start = time.monotonic()
        self._window_start = self._stage_start
        self._window_first_step = 0
        self._startup_seconds = 0.0

    def record_validation(self, seconds: float) -> None:
        """Exclude a validation from the step timing, and expect the later ones to take as long."""
        self._validation_seconds = seconds
        self._window_start += seconds

    def correct_plan(self, plan: Plan, stage_index: int, step: int) -> Plan:
        """Return `plan` or a rescaled copy. Call this after every step.

        Args:
            plan: The current plan.
            stage_index: The index of the current stage.
            step: The number of completed steps of that stage.
        """
        now = time.monotonic()
        if step <= _WARMUP_STEPS:
            self._startup_seconds = now - self._stage_start
            self._window_start, self._window_first_step = now, step
            return plan
        interval = max(_MIN_INTERVAL_SECONDS, _INTERVAL_FRACTION * self.budget)
        if now - self._window_start < interval or step == plan.steps[stage_index]:
            return plan
        step_seconds = (now - self._window_start) / (step - self._window_first_step)
        self._window_start, self._window_first_step = now, step

        completed_steps = sum(plan.steps[:stage_index]) + step
        validations_left = plan.validations - completed_steps * plan.validations // plan.total_steps
        later_stage_count = len(plan.steps) - stage_index - 1
        overhead = validations_left * (self._validation_seconds or plan.validation_seconds)
        overhead += later_stage_count * max(0, self._startup_seconds - _WARMUP_STEPS * step_seconds)
        # The cost of all unfinished stages, their completed steps included, in steps of the current stage.
        unfinished_cost = plan.get_cumulative_cost(plan.total_steps) - plan.get_cumulative_cost(completed_steps - step)
        planned_steps = unfinished_cost / plan.costs[stage_index]
        affordable_steps = step + (self._deadline - now - overhead) / step_seconds
        if abs(affordable_steps - planned_steps) * step_seconds < _TOLERANCE * self.budget:
            return plan
        scaled = [max(1, round(count * affordable_steps / planned_steps)) for count in plan.steps[stage_index:]]
        scaled[0] = max(scaled[0], step + 1)
        return replace(plan, steps=plan.steps[:stage_index] + scaled)
