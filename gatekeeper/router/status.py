"""The router's own pages, under /_gatekeeper/. They answer while the lane is closed."""

import json
from pathlib import Path

from gatekeeper.router import routes
from gatekeeper.router.admission import Admission
from gatekeeper.router.finishing import still_in_flight
from gatekeeper.router.http import responses


def own_page(admission: Admission, folder: Path, path: bytes) -> bytes:
    match path.partition(b"?")[0]:
        case b"/_gatekeeper/health":
            is_open = admission.is_open or admission.is_on_spare
            return responses.respond(200, json.dumps({"open": is_open}))
        case b"/_gatekeeper/metrics":
            text = _metrics(admission, admission.upstreams.at_lane + still_in_flight(folder))
            return responses.respond(200, text, "text/plain; version=0.0.4")
    return responses.NOT_FOUND


def _metrics(admission: Admission, in_flight: int) -> str:
    by_class = {f',code="{digit}xx"': admission.statuses[digit] for digit in range(1, 6)}
    sampler, fallback = admission.sampler, admission.upstreams.fallback
    by_finding = {f',code="{code}"': times for code, times in sampler.findings.items()}
    errors, on_spare = admission.outcomes.errors, admission.is_on_spare
    reachable = admission.upstreams.lane.answers
    by_path = {
        f',path="{each.decode().split()[1]}"': errors[each] for each in sorted(routes.INFERENCE)
    }
    families: list[tuple[str, str, dict[str, int]]] = [
        ("open", "Whether requests are admitted.", {"": admission.is_open or on_spare}),
        ("on_spare", "Whether they go to the spare.", {"": on_spare}),
        ("engine_reachable", "Whether the engine takes requests.", {"": reachable}),
        ("in_flight", "Requests at the engine now.", {"": in_flight}),
        ("held", "Requests waiting now.", {"": len(admission.held)}),
        ("holds_total", "Requests that had to wait.", {"": admission.held_total}),
        ("refused_total", "Requests answered 503 by the router.", {"": admission.refused_total}),
        ("requests_total", "Answered requests, by class of status.", by_class),
        ("inference_errors_total", "Requests for inference that the engine failed.", by_path),
        ("fallback_total", "Requests that the fallback answered.", {"": fallback.answered}),
        ("fallback_failures_total", "Requests held in spite of it.", {"": fallback.declined}),
        ("replies_checked_total", "Sampled replies that were checked.", {"": sampler.checked}),
        ("replies_faulty_total", "Checked replies with a fault.", {"": sampler.faults.total()}),
        ("findings_total", "Checked replies, by finding.", by_finding),
        ("samples_skipped_total", "Samples that say nothing of the model.", {"": sampler.skipped}),
        ("samples_dropped_total", "Samples lost to load or size.", {"": sampler.dropped}),
    ]
    lines = []
    for suffix, meaning, series in families:
        name = f"gatekeeper_router_{suffix}"
        kind = "counter" if suffix.endswith("_total") else "gauge"
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
        for labels, value in series.items():
            lines.append(f'{name}{{lane="{admission.lane}"{labels}}} {int(value)}')
    return "\n".join(lines) + "\n"
