"""What an engine's own counters say about the traffic that it has served. It costs no probe."""

from collections.abc import Sequence

from gates.common.units import count
from gates.engine.metrics import EngineMetrics
from gates.results import GateResult, Measurement


def traffic_result(served: EngineMetrics, symptoms: Sequence[str]) -> GateResult:
    """The figures follow the traffic as much as the engine, so only a symptom fails it."""
    figures = [
        # A step of speculative decoding yields several tokens, so steps are not counted.
        ("live decode", "tokens/s", 1, served.decoded or served.generated, served.decode_seconds),
        ("live acceptance", "%", 100, served.accepted, served.drafted),
        ("live cache hits", "%", 100, served.cache_hits, served.cache_queries),
    ]
    measurements = [
        Measurement(name=name, unit=unit, better="higher", candidate=scale * part / whole)
        for name, unit, scale, part, whole in figures
        if part is not None and whole
    ]
    if symptoms:
        summary = " ".join(symptoms).rstrip(".")
        return GateResult(
            gate="live_traffic", status="failed", summary=summary, measurements=measurements
        )
    summary = (
        f"{count(int(served.generated or 0), 'token')} for clients since the last check or start"
    )
    return GateResult(
        gate="live_traffic",
        advisory=True,
        status="passed" if measurements else "skipped",
        summary=summary if measurements else "no client's traffic was counted since the last check",
        measurements=measurements,
    )
