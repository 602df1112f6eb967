# Prometheus alert rules for agents, relays and gateways that are scraped under the job name "peerfuse".
groups:
  - name: peerfuse
    rules:
      - alert: PeerfuseDown
        expr: up{job="peerfuse"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} doesn't answer scrapes"}

      - alert: PeerfuseNoQuorum
        expr: peerfuse_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is not in a quorum; `peerfuse status` says who is missing"}

      - alert: PeerfuseGatewayNotReady
        expr: peerfuse_gateway_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The gateway {{ $labels.instance }} can't get predictions"}

      - alert: PeerfuseSiteMissing
        expr: peerfuse_agents - peerfuse_members > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} can't reach {{ $value }} of the agents"}

      - alert: PeerfuseJobsFail
        expr: >
          sum by (instance) (rate(peerfuse_answers_total{outcome!~"ok|input"}[5m]))
          > 0.05 * sum by (instance) (rate(peerfuse_answers_total[5m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of the jobs put to {{ $labels.instance }} fail"}

      - alert: PeerfuseModelDoesNotVote
        expr: >
          sum by (instance) (rate(peerfuse_jobs_total{kind="predict", outcome="no vote"}[5m]))
          > 0.05 * sum by (instance) (rate(peerfuse_jobs_total{kind="predict"}[5m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The model at {{ $labels.instance }} misses over 5% of its votes"}

      - alert: PeerfuseUnlistedKeys
        expr: increase(peerfuse_refused_keys_total[10m]) > 10
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps refusing a key; its log says which"}

      - alert: PeerfuseReloadFailed
        expr: peerfuse_reload_failed == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} can't load its files, and would not start again; its log says why"}

      - alert: PeerfuseRelayLost
        expr: peerfuse_relay_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} can't reach the relay {{ $labels.relay }}"}

      - alert: PeerfuseTwoProcesses
        expr: peerfuse_two_processes == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Two processes run as the site {{ $labels.site }}; one should be stopped"}

      - alert: PeerfuseCalibrationStale
        expr: peerfuse_gateway_calibration_stale == 1
        labels: {severity: warning}
        annotations: {summary: "A model or its data has changed since the calibration of {{ $labels.instance }}"}

      - alert: PeerfuseUnfamiliarRows
        expr: >
          sum by (instance) (rate(peerfuse_unfamiliar_rows_total[10m]))
          > 0.1 * sum by (instance) (rate(peerfuse_answered_rows_total[10m]))
          or
          sum by (instance) (rate(peerfuse_gateway_unfamiliar_rows_total[10m]))
          > 0.1 * sum by (instance) (rate(peerfuse_gateway_rows_total[10m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 10% of the rows put to {{ $labels.instance }} are far outside the sites' data"}
