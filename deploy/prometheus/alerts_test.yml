# promtool test rules alerts_test.yml. Each case has a quiet moment and a firing one.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_degraded{lane="a"}', values: 0 1}
    alert_rule_test:
      - {alertname: LaneDegraded, eval_time: 0m}
      - alertname: LaneDegraded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {lane: a, severity: critical}
            exp_annotations:
              summary: a could not be verified after a restore, and its queue is frozen.
              runbook: docs/runbook.md#lanedegraded

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_offline_seconds{lane="a"}', values: 0+60x10}
      - {series: 'gatekeeper_lane_max_offline_seconds{lane="a"}', values: 300x10}
    alert_rule_test:
      - {alertname: LaneOfflineTooLong, eval_time: 5m}
      - alertname: LaneOfflineTooLong
        eval_time: 6m
        exp_alerts:
          - exp_labels: {lane: a, severity: critical}
            exp_annotations:
              summary: a has been closed for longer than its max_offline.
              runbook: docs/runbook.md#laneofflinetoolong

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_engine_hung{lane="a"}', values: 1 0 1 1 1}
    alert_rule_test:
      - {alertname: EngineNotGenerating, eval_time: 3m}
      - alertname: EngineNotGenerating
        eval_time: 4m
        exp_alerts:
          - exp_labels: {lane: a, severity: critical}
            exp_annotations:
              summary: The engine of a answers /health and generates nothing.
              runbook: docs/runbook.md#enginenotgenerating

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_state{lane="a", state="down"}', values: 1x30}
      - {series: 'gatekeeper_lane_engine_hung{lane="a"}', values: 1x14 0x15}
    alert_rule_test:
      - {alertname: EngineDown, eval_time: 14m}
      - {alertname: EngineDown, eval_time: 24m}
      - alertname: EngineDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {lane: a, state: down, severity: critical}
            exp_annotations:
              summary: The engine of a does not answer, and no run has the lane.
              runbook: docs/runbook.md#enginedown

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_changed_timestamp_seconds{lane="a"}', values: 0x70}
    alert_rule_test:
      - {alertname: LaneChangedBySomeoneElse, eval_time: 61m}
      - alertname: LaneChangedBySomeoneElse
        eval_time: 30m
        exp_alerts:
          - exp_labels: {lane: a, severity: warning}
            exp_annotations:
              summary: a now serves a recipe that passed no gate.
              runbook: docs/runbook.md#lanechangedbysomeoneelse

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_router_up{lane="a"}', values: 1 0 0}
    alert_rule_test:
      - {alertname: RouterDown, eval_time: 1m}
      - alertname: RouterDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {lane: a, severity: critical}
            exp_annotations:
              summary: A router does not answer, so its lane's clients get nothing.
              runbook: docs/runbook.md#routerdown

  - interval: 1m
    input_series:
      - {series: 'up{job="gatekeeper"}', values: 1 0 0 0}
    alert_rule_test:
      - {alertname: GatekeeperDown, eval_time: 2m}
      - alertname: GatekeeperDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: gatekeeper, severity: warning}
            exp_annotations:
              summary: The controller does not answer.
              runbook: docs/runbook.md#gatekeeperdown

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_router_open{lane="a"}', values: 0x10}
      - {series: 'gatekeeper_lane_degraded{lane="a"}', values: 0x4 stale}
    alert_rule_test:
      - {alertname: LaneClosedWithoutController, eval_time: 4m}
      - alertname: LaneClosedWithoutController
        eval_time: 7m
        exp_alerts:
          - exp_labels: {lane: a, severity: critical}
            exp_annotations:
              summary: a is closed, and no controller is there to open it.
              runbook: docs/runbook.md#laneclosedwithoutcontroller

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_schedule_failing{lane="a", schedule="nightly", kind="check"}', values: 0 1}
      - {series: 'gatekeeper_schedule_failing{lane="a", schedule="image", kind="canary"}', values: 1 1}
    alert_rule_test:
      - {alertname: ScheduledCheckFailing, eval_time: 0m}
      - alertname: ScheduledCheckFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {lane: a, schedule: nightly, kind: check, severity: warning}
            exp_annotations:
              summary: The check nightly failed on what a serves.
              runbook: docs/runbook.md#scheduledcheckfailing

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_schedule_missed{lane="a", schedule="nightly", kind="check"}', values: 0 1}
    alert_rule_test:
      - {alertname: ScheduleMissed, eval_time: 0m}
      - alertname: ScheduleMissed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {lane: a, schedule: nightly, kind: check, severity: warning}
            exp_annotations:
              summary: nightly on a could not start its last run.
              runbook: docs/runbook.md#schedulemissed

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_schedule_inconclusive_runs{lane="a", schedule="nightly", kind="check"}', values: 1 2 3}
    alert_rule_test:
      - {alertname: ScheduleInconclusive, eval_time: 1m}
      - alertname: ScheduleInconclusive
        eval_time: 2m
        exp_alerts:
          - exp_labels: {lane: a, schedule: nightly, kind: check, severity: warning}
            exp_annotations:
              summary: nightly on a keeps reaching no clear verdict.
              runbook: docs/runbook.md#scheduleinconclusive

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_awaiting_approval{lane="a"}', values: 1x70}
    alert_rule_test:
      - {alertname: CandidateAwaitingApproval, eval_time: 59m}
      - alertname: CandidateAwaitingApproval
        eval_time: 61m
        exp_alerts:
          - exp_labels: {lane: a, severity: info}
            exp_annotations:
              summary: A candidate passed on a and awaits approval.
              runbook: docs/runbook.md#candidateawaitingapproval

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_rolled_back_timestamp_seconds{lane="a"}', values: 60x70}
    alert_rule_test:
      - {alertname: LaneRolledBack, eval_time: 62m}
      - alertname: LaneRolledBack
        eval_time: 2m
        exp_alerts:
          - exp_labels: {lane: a, severity: warning}
            exp_annotations:
              summary: The watch rolled back a promotion on a.
              runbook: docs/runbook.md#lanerolledback

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_router_replies_checked_total{lane="a"}', values: 0+10x60}
      - {series: 'gatekeeper_router_replies_faulty_total{lane="a"}', values: 0x30 1+1x29}
      - {series: 'gatekeeper_router_replies_checked_total{lane="busy"}', values: 0+100x60}
      - {series: 'gatekeeper_router_replies_faulty_total{lane="busy"}', values: 0+1x60}
      - {series: 'gatekeeper_router_replies_checked_total{lane="quiet"}', values: 0+1x60}
      - {series: 'gatekeeper_router_replies_faulty_total{lane="quiet"}', values: 0x30 2x29}
    alert_rule_test:
      - {alertname: LiveRepliesFaulty, eval_time: 33m}
      - alertname: LiveRepliesFaulty
        eval_time: 40m
        exp_alerts:
          - exp_labels: {lane: a, severity: warning}
            exp_annotations:
              summary: Over 2% of the checked live replies on a have a fault.
              runbook: docs/runbook.md#liverepliesfaulty

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_bypassing_requests{lane="a"}', values: 0 0 3 3}
    alert_rule_test:
      - {alertname: ClientsBypassRouter, eval_time: 1m}
      - alertname: ClientsBypassRouter
        eval_time: 3m
        exp_alerts:
          - exp_labels: {lane: a, severity: warning}
            exp_annotations:
              summary: Some clients of a go past the router, and a trial would cut them off.
              runbook: docs/runbook.md#clientsbypassrouter

  - interval: 1m
    input_series:
      - {series: 'gatekeeper_lane_incident{lane="a", kind="failing"}', values: 0 1 0}
      - {series: 'gatekeeper_lane_incident{lane="a", kind="slow"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: LaneFailing, eval_time: 2m}
      - {alertname: LaneSlow, eval_time: 1m}
      - alertname: LaneFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {lane: a, kind: failing, severity: critical}
            exp_annotations:
              summary: a gives its clients errors or faulty replies (failing).
              runbook: docs/runbook.md#lanefailing
      - alertname: LaneSlow
        eval_time: 2m
        exp_alerts:
          - exp_labels: {lane: a, kind: slow, severity: warning}
            exp_annotations:
              summary: a is much slower than usual (slow).
              runbook: docs/runbook.md#laneslow
