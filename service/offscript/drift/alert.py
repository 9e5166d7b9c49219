"""The alert rule: one drifted window is a test result, several in a row are an alert."""

from dataclasses import dataclass

from offscript.detector import PARAMETERS
from offscript.drift.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Alert:
    firing: bool = False
    # Windows in a row that speak for the other state.
    streak: float = 0


@dataclass(frozen=True, slots=True)
class AlertRule:
    fire_after_windows: int = 2
    resolve_after_windows: int = 2

    def advance(self, alert: Alert, verdict: Verdict) -> Alert:
        if verdict.status == "too_little_data":
            return alert
        if verdict.drifted == alert.firing:
            return Alert(alert.firing)
        streak = alert.streak + (1 if verdict.drifted or _is_clear(verdict) else PARAMETERS.marginal_credit)
        needed = self.resolve_after_windows if alert.firing else self.fire_after_windows
        return Alert(not alert.firing) if streak >= needed else Alert(alert.firing, streak)


def _is_clear(verdict: Verdict) -> bool:
    return (
        verdict.flowkl <= PARAMETERS.clear_flowkl * verdict.threshold
        and verdict.step_shift <= PARAMETERS.clear_step_shift * verdict.step_shift_threshold
    )
