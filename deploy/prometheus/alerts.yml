# Each alert has a section in docs/runbook.md, named in its `runbook` annotation.
groups:
  - name: lane-gatekeeper
    rules:
      - alert: LaneDegraded
        expr: gatekeeper_lane_degraded == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} could not be verified after a restore, and its queue is frozen."
          runbook: docs/runbook.md#lanedegraded

      - alert: LaneOfflineTooLong
        expr: gatekeeper_lane_offline_seconds > gatekeeper_lane_max_offline_seconds
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} has been closed for longer than its max_offline."
          runbook: docs/runbook.md#laneofflinetoolong

      - alert: EngineNotGenerating
        expr: gatekeeper_lane_engine_hung == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The engine of {{ $labels.lane }} answers /health and generates nothing."
          runbook: docs/runbook.md#enginenotgenerating

      - alert: EngineDown
        expr: >-
          gatekeeper_lane_state{state="down"} == 1
          unless ignoring (state) (gatekeeper_lane_engine_hung == 1 or gatekeeper_lane_router_up == 0)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The engine of {{ $labels.lane }} does not answer, and no run has the lane."
          runbook: docs/runbook.md#enginedown

      - alert: LaneFailing
        expr: gatekeeper_lane_incident{kind=~"failing|faulty"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} gives its clients errors or faulty replies ({{ $labels.kind }})."
          runbook: docs/runbook.md#lanefailing

      - alert: LaneSlow
        expr: gatekeeper_lane_incident{kind=~"slow|cache_misses|low_acceptance"} == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lane }} is much slower than usual ({{ $labels.kind }})."
          runbook: docs/runbook.md#laneslow

      - alert: LaneChangedBySomeoneElse
        expr: time() - gatekeeper_lane_changed_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.lane }} now serves a recipe that passed no gate."
          runbook: docs/runbook.md#lanechangedbysomeoneelse

      - alert: ClientsBypassRouter
        expr: gatekeeper_lane_bypassing_requests > 0
        labels: {severity: warning}
        annotations:
          summary: "Some clients of {{ $labels.lane }} go past the router, and a trial would cut them off."
          runbook: docs/runbook.md#clientsbypassrouter

      - alert: LaneRolledBack
        expr: time() - gatekeeper_lane_rolled_back_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "The watch rolled back a promotion on {{ $labels.lane }}."
          runbook: docs/runbook.md#lanerolledback

      - alert: LiveRepliesFaulty
        expr: >-
          increase(gatekeeper_router_replies_faulty_total[30m])
          > 0.02 * increase(gatekeeper_router_replies_checked_total[30m])
          and increase(gatekeeper_router_replies_faulty_total[30m]) >= 5
        labels: {severity: warning}
        annotations:
          summary: "Over 2% of the checked live replies on {{ $labels.lane }} have a fault."
          runbook: docs/runbook.md#liverepliesfaulty

      - alert: RouterDown
        expr: gatekeeper_lane_router_up == 0 or up{job="gatekeeper-router"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A router does not answer, so its lane's clients get nothing."
          runbook: docs/runbook.md#routerdown

      - alert: GatekeeperDown
        expr: up{job="gatekeeper"} == 0 or absent(up{job="gatekeeper"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The controller does not answer."
          runbook: docs/runbook.md#gatekeeperdown

      - alert: LaneClosedWithoutController
        expr: gatekeeper_router_open == 0 unless on (lane) gatekeeper_lane_degraded
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.lane }} is closed, and no controller is there to open it."
          runbook: docs/runbook.md#laneclosedwithoutcontroller

      - alert: ScheduledCheckFailing
        expr: gatekeeper_schedule_failing{kind="check"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.schedule }} failed on what {{ $labels.lane }} serves."
          runbook: docs/runbook.md#scheduledcheckfailing

      - alert: ScheduleMissed
        expr: gatekeeper_schedule_missed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedule }} on {{ $labels.lane }} could not start its last run."
          runbook: docs/runbook.md#schedulemissed

      - alert: ScheduleInconclusive
        expr: gatekeeper_schedule_inconclusive_runs >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.schedule }} on {{ $labels.lane }} keeps reaching no clear verdict."
          runbook: docs/runbook.md#scheduleinconclusive

      - alert: CandidateAwaitingApproval
        expr: gatekeeper_lane_awaiting_approval > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A candidate passed on {{ $labels.lane }} and awaits approval."
          runbook: docs/runbook.md#candidateawaitingapproval
