# For `promtool test rules`: a healthy cluster raises no alert, and each trouble raises its own.
rule_files: [../deploy/alerts.yml]
evaluation_interval: 1m

tests:
  - name: healthy, though a group is paused and has moved to another node with its old dead letters
    interval: 1m
    input_series:
      - { series: 'stratalog_group_oldest_waiting_seconds{job="s",instance="1",group="resting"}', values: 1000+60x30 }
      - { series: 'stratalog_group_paused{job="s",instance="1",group="resting"}', values: 1+0x30 }
      - { series: 'stratalog_group_lag_records{job="s",instance="1",group="draining"}', values: 900000-1000x30 }
      - { series: 'stratalog_group_dead_letters_total{job="s",instance="1",group="moved"}', values: 7+0x20 stale }
      - { series: 'stratalog_group_dead_letters_total{job="s",instance="2",group="moved"}', values: _x21 7+0x9 }
      - { series: 'stratalog_disk_free_bytes{job="s",instance="1"}', values: 50+0x30 }
      - { series: 'stratalog_disk_size_bytes{job="s",instance="1"}', values: 100+0x30 }
      - { series: 'stratalog_under_replicated_logs{job="s",instance="1"}', values: 0+0x25 9+0x4 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 30m, exp_samples: [] }

  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: 'stratalog_group_oldest_waiting_seconds{job="s",instance="1",group="g"}', values: 0+60x30 }
      - { series: 'stratalog_group_paused{job="s",instance="1",group="g"}', values: 0+0x30 }
      - { series: 'stratalog_group_lag_records{job="s",instance="1",group="g"}', values: 0+20000x30 }
      - { series: 'stratalog_group_lost_records_total{job="s",instance="1",group="g"}', values: 0+0x25 3+0x4 }
      - { series: 'stratalog_group_dead_letters_total{job="s",instance="1",group="g"}', values: 0+0x25 1+0x4 }
      - { series: 'stratalog_timer_overdue_seconds{job="s",instance="1"}', values: 60+0x30 }
      - { series: 'stratalog_stuck_transactions{job="s",instance="1"}', values: 1+0x30 }
      - { series: 'stratalog_disk_free_bytes{job="s",instance="1"}', values: 1+0x30 }
      - { series: 'stratalog_disk_size_bytes{job="s",instance="1"}', values: 100+0x30 }
      - { series: 'stratalog_disk_full{job="s",instance="1"}', values: 1+0x30 }
      - { series: 'stratalog_peer_up{job="s",instance="1",peer="3"}', values: 0+0x30 }
      - { series: 'stratalog_under_replicated_logs{job="s",instance="1"}', values: 9+0x30 }
      - { series: 'stratalog_leaderless_logs{job="s",instance="1"}', values: 2+0x30 }
      - { series: 'stratalog_faulty_replicas{job="s",instance="1"}', values: 1+0x30 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 30m
        exp_samples: [{ labels: "{}", value: 12 }]
