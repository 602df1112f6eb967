# For `promtool test rules`: each alert fires on its fault, and none on a healthy agent.
rule_files: [../../operations/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'peerfuse_ready{instance="well"}', values: 1x30}
      - {series: 'peerfuse_members{instance="well"}', values: 3x30}
      - {series: 'peerfuse_agents{instance="well"}', values: 3x30}
      - {series: 'peerfuse_answers_total{instance="well", outcome="ok"}', values: 0+100x30}
      - {series: 'peerfuse_refused_keys_total{instance="well"}', values: 2x30}
      - {series: 'peerfuse_reload_failed{instance="well"}', values: 0x30}
      - {series: 'peerfuse_relay_up{instance="well", relay="hub"}', values: 1x30}
      - {series: 'peerfuse_answered_rows_total{instance="well"}', values: 0+100x30}
      - {series: 'peerfuse_unfamiliar_rows_total{instance="well"}', values: 0+2x30}
      - {series: 'peerfuse_reload_failed{instance="ill"}', values: 1x30}
      - {series: 'peerfuse_relay_up{instance="ill", relay="hub"}', values: 0x30}
      - {series: 'peerfuse_two_processes{instance="ill", site="north"}', values: 1x30}
      - {series: 'peerfuse_gateway_calibration_stale{instance="ill"}', values: 1x30}
      - {series: 'peerfuse_gateway_rows_total{instance="ill", outcome="answered"}', values: 0+100x30}
      - {series: 'peerfuse_gateway_unfamiliar_rows_total{instance="ill"}', values: 0+50x30}
      - {series: 'peerfuse_ready{instance="ill"}', values: 0x30}
      - {series: 'peerfuse_members{instance="ill"}', values: 1x30}
      - {series: 'peerfuse_agents{instance="ill"}', values: 3x30}
      - {series: 'peerfuse_answers_total{instance="ill", outcome="quorum"}', values: 0+100x30}
      - {series: 'peerfuse_jobs_total{instance="ill", kind="predict", outcome="no vote"}', values: 0+100x30}
      - {series: 'peerfuse_refused_keys_total{instance="ill"}', values: 0+5x30}
      - {series: 'peerfuse_gateway_ready{instance="ill"}', values: 0x30}
      - {series: 'up{instance="ill", job="peerfuse"}', values: 0x30}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{instance="ill"}', value: 12}]
