# Prometheus alert rules. They assume one scrape job for each cluster's coordinators.
groups:
  - name: sluice
    rules:
      - alert: SluiceNoLeader
        expr: max by (job) (sluice_is_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The cluster has no leader and accepts no writes. Restore a majority of the coordinators.
      - alert: SluiceNotScraped
        # Fires for each cluster that was scraped within the last day and is now absent, or if no cluster was scraped.
        expr: >-
          (group by (job) (last_over_time(sluice_is_leader[1d])) unless group by (job) (sluice_is_leader))
          or (absent(sluice_is_leader) unless on () last_over_time(sluice_is_leader[1d]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape any coordinator{{ with $labels.job }} in the job {{ . }}{{ end }}."
      - alert: SluiceCoordinatorDown
        expr: sluice_member_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} is down. Restart it, or remove it from the cluster."
      - alert: SluiceFrequentElections
        expr: max by (job) (changes(sluice_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Leader elections are frequent. Check for disk latency, CPU saturation and packet loss.
      - alert: SluiceSlowCommits
        expr: histogram_quantile(0.99, sum by (job, le) (rate(sluice_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The p99 commit latency exceeds 0.5 s. Check the coordinators' disk latency.
      - alert: SluiceDiskFilling
        expr: sluice_disk_free_bytes / sluice_disk_size_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The data disk of {{ $labels.instance }} has less than 15% free. Delete finished jobs, or set a retention period."
      - alert: SluiceRefusingRecords
        expr: sluice_disk_low == 1
        labels: {severity: critical}
        annotations:
          summary: A coordinator is low on disk space, so the cluster rejects new records.
      - alert: SluiceQueueWithoutAgents
        expr: sluice_queue_records{status="ready"} > 0 and ignoring (status) sluice_queue_agents == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.queue }} has ready records and no agent. Exclude queues that use only manual leases from this rule."
      - alert: SluiceJobPaused
        expr: sluice_queue_paused_jobs > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "A job of {{ $labels.queue }} is paused; `sluice job show` prints the reason."
      - alert: SluiceAgentDisconnected
        expr: sluice_agent_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent {{ $labels.instance }} cannot reach the cluster."
