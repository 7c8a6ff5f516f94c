# These rules expect the labels job="holystone" and node, which the chart's ServiceMonitor sets.
groups:
  - name: holystone
    rules:
      - alert: HolystoneDown
        expr: up{job="holystone"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Holystone on {{ $labels.node }} does not answer, so deleted volumes may wait. Read its pod's log."
      - alert: HolystoneAbsent
        expr: absent(up{job="holystone"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "No Holystone pod is scraped, so none of its other alerts can fire."
      - alert: HolystoneDiskMissing
        expr: sum by (node, class) (holystone_disks{state="Missing"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A disk of class {{ $labels.class }} is missing on {{ $labels.node }}. Run: holystone status"
      - alert: HolystoneDiskFailing
        expr: sum by (node, class, reason) (holystone_unhealthy_disks{reason!="DiskFull"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A disk of class {{ $labels.class }} on {{ $labels.node }} is in trouble ({{ $labels.reason }}). Run: holystone status"
      - alert: HolystoneDiskFull
        expr: sum by (node, class) (holystone_unhealthy_disks{reason="DiskFull"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A disk of class {{ $labels.class }} on {{ $labels.node }} is full. Run: holystone status"
      - alert: HolystoneDriveWorn
        expr: max by (node, disk) (holystone_disk_wear_ratio) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The drive of {{ $labels.disk }} on {{ $labels.node }} has used nine tenths of its rated life."
      - alert: HolystoneDriveErrors
        expr: max by (node, disk) (delta(holystone_disk_media_errors[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The drive of {{ $labels.disk }} on {{ $labels.node }} has had media errors in the last hour."
      - alert: HolystoneDiskQuarantined
        expr: sum by (node, class) (holystone_disks{state="Quarantined"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A disk on {{ $labels.node }} holds unexplained data and waits for a decision. Run: holystone status"
      - alert: HolystoneDiskStuck
        expr: sum by (node, state) (holystone_disks{state=~"Found|Released"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Disks on {{ $labels.node }} have been {{ $labels.state }} for an hour. Run: holystone status"
      # increase() does not count a failure that came before the first scrape.
      - alert: HolystoneErasureFailed
        expr: >-
          sum by (node) (
            increase(local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone"}[30m]) > 0
            or (local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone"} > 0
              unless local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone"} offset 30m))
        labels: {severity: warning}
        annotations:
          summary: "An erasure failed on {{ $labels.node }}, and the disk stays off offer. Run: holystone status"
      - alert: HolystoneClassExhausted
        expr: >-
          sum by (class) (holystone_disks) > 0
          unless sum by (class) (holystone_disks{state="Available"}) > 0
          unless sum by (class) (holystone_pool_volumes) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Class {{ $labels.class }} has no free disk, so a new claim would wait."
      - alert: HolystonePoolUnavailable
        expr: holystone_pool_available == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.node }} is missing or failing. Run: holystone status"
      - alert: HolystonePoolExhausted
        expr: >-
          sum by (pool) (holystone_pool_bytes{state="free"}) / sum by (pool) (holystone_pool_bytes) < 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Under a tenth of pool {{ $labels.pool }} is free on all nodes together, so new claims may wait."
      - alert: HolystoneReclaimStuck
        expr: >-
          sum by (reason) (holystone_reclaim_waiting_volumes{
            reason=~"ReclaimFailed|ReclaimBlocked|RecycleFailed|RecyclerRefused|CleanupFailed|InvalidPolicy|InvalidState"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A volume cannot be reclaimed ({{ $labels.reason }}). Run: holystone status"
      - alert: HolystoneRecoveryHalted
        expr: max(holystone_recovery_halted_volumes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Too many nodes were lost at once, so recovery waits for an admin. Run: holystone status"
      - alert: HolystoneAPIErrors
        expr: >-
          sum by (node) (rate(holystone_api_requests_total{result=~"error|timeout|refused|throttled"}[10m]))
          / sum by (node) (rate(holystone_api_requests_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of Holystone's API requests from {{ $labels.node }} fail. Read its pod's log."
      - alert: HolystoneQueueBacklog
        expr: max by (node, queue) (holystone_queue_depth) > 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Holystone's queue {{ $labels.queue }} on {{ $labels.node }} does not drain."
