# Prometheus alert rules for Stratalog; docs/monitoring.md explains them. They take each `job` for one cluster.
groups:
  - name: stratalog-backlog
    rules:
      - alert: StratalogBacklogOld
        expr: max by (job, group) (stratalog_group_oldest_waiting_seconds unless stratalog_group_paused == 1) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A record has waited for group {{ $labels.group }} for over 15 minutes
          description: "`stratalog group describe` says what holds the group up."
      - alert: StratalogBacklogGrowing
        expr: >-
          max by (job, group) (stratalog_group_lag_records) > 100000
          and max by (job, group) (stratalog_group_lag_records) > max by (job, group) (stratalog_group_lag_records offset 5m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The backlog of group {{ $labels.group }} is large and keeps growing
          description: Add consumers. In shared or keyed mode a group can use more of them than it has partitions.
      - alert: StratalogRecordsLost
        expr: sum by (job, group) (increase(stratalog_group_lost_records_total[15m])) > 0
        labels: { severity: critical }
        annotations:
          summary: Records were deleted before group {{ $labels.group }} had finished with them
          description: A retention limit or a trim has overtaken the group.
      - alert: StratalogDeadLetters
        expr: sum by (job, group) (increase(stratalog_group_dead_letters_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Group {{ $labels.group }} has new dead letters
          description: Read their errors in the console, fix the cause, and redrive them.
      - alert: StratalogTimersLate
        expr: max by (job) (stratalog_timer_overdue_seconds) > 30
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Timers are over 30 seconds late
          description: More are due than the cluster can release, or its disks are slow.
      - alert: StratalogTransactionsStuck
        expr: sum by (job) (stratalog_stuck_transactions) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Transactions are waiting for an operator
          description: "`stratalog transaction list` shows them. Commit or roll back each."

  - name: stratalog-disk
    rules:
      - alert: StratalogDiskLow
        expr: stratalog_disk_free_bytes / stratalog_disk_size_bytes < 0.15
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has under 15% of its disk free"
          description: "`stratalog topic describe` says what keeps a topic's records from being deleted."
      - alert: StratalogDiskFull
        expr: stratalog_disk_full == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses records because its disk is full"
          description: Free space, or trim or delete a topic, and writes resume.

  - name: stratalog-replication
    rules:
      - alert: StratalogNodeDown
        expr: min by (job, peer) (stratalog_peer_up) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Node {{ $labels.peer }} is down or cut off
          description: Start it again, or replace it with `stratalog cluster remove-node`.
      - alert: StratalogUnderReplicated
        expr: sum by (job) (stratalog_under_replicated_logs) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Some logs have a replica that is down or behind
          description: Another failure could make them unavailable. See `stratalog cluster status`.
      - alert: StratalogLeaderless
        expr: max by (job) (stratalog_leaderless_logs) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Some logs have no leader
          description: They take no writes until a majority of their replicas is up.
      - alert: StratalogReplicaFaulty
        expr: stratalog_faulty_replicas > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has replicas that are damaged or have stopped"
          description: "`stratalog cluster status` names them."
