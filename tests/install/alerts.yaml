# For `promtool test rules`. Each case holds series that must fire beside ones that must not.
rule_files: [../../deploy/chart/monitoring/alerts.yaml]
tests:
  - name: a healthy cluster raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="holystone", node="a"}', values: 1x120}
      - {series: 'holystone_disks{node="a", class="fast", state="Available"}', values: 1x120}
      - {series: 'holystone_disks{node="a", class="fast", state="Held"}', values: 3x120}
      - {series: 'holystone_disks{node="a", class="fast", state="Missing"}', values: 0x120}
      - {series: 'holystone_reclaim_waiting_volumes{reason="Held"}', values: 2x120}
      - {series: 'holystone_recovery_halted_volumes', values: 0x120}
      - {series: 'holystone_api_requests_total{node="a", result="stale"}', values: 0+5x120}
      - {series: 'holystone_queue_depth{node="a", queue="disks"}', values: 3x120}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2h, exp_samples: []}

  - name: pods that are down or gone
    interval: 1m
    input_series:
      - {series: 'up{job="holystone", node="a"}', values: 0x20}
      - {series: 'up{job="holystone", node="restarted"}', values: 1x10 0x5 1x3}
      - {series: 'up{job="other", node="b"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="HolystoneDown", node="a"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{alertname="HolystoneAbsent"}', value: 1}]

  - name: pools
    interval: 1m
    input_series:
      - {series: 'up{job="holystone"}', values: 1x40}
      - {series: 'holystone_disks{class="sized", state="Bound"}', values: 2x40}
      - {series: 'holystone_pool_volumes{class="sized"}', values: 2x40}
      - {series: 'holystone_pool_available{pool="gone"}', values: 0x40}
      - {series: 'holystone_pool_available{pool="roomy"}', values: 1x40}
      - {series: 'holystone_pool_bytes{pool="roomy", state="free"}', values: 5x40}
      - {series: 'holystone_pool_bytes{pool="tight", state="free"}', values: 5x40}
      - {series: 'holystone_pool_bytes{pool="tight", state="held"}', values: 95x40}
    promql_expr_test:
      - expr: count by (alertname, pool) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="HolystonePoolUnavailable", pool="gone"}', value: 1}
          - {labels: '{alertname="HolystonePoolExhausted", pool="tight"}', value: 1}

  - name: disks that are failing
    interval: 1m
    input_series:
      - {series: 'up{job="holystone"}', values: 1x20}
      - {series: 'holystone_unhealthy_disks{node="a", class="fast", reason="DiskFailing"}', values: 1x20}
      - {series: 'holystone_unhealthy_disks{node="b", class="fast", reason="DiskFull"}', values: 1x20}
      - {series: 'holystone_unhealthy_disks{node="well", class="fast", reason="DiskFailing"}', values: 0x20}
      - {series: 'holystone_disk_wear_ratio{node="c", disk="c-1"}', values: 0.93x20}
      - {series: 'holystone_disk_wear_ratio{node="well", disk="well-1"}', values: 0.5x20}
      - {series: 'holystone_disk_media_errors{node="d", disk="d-1"}', values: 2x10 3x9}
      - {series: 'holystone_disk_media_errors{node="well", disk="well-1"}', values: 2x20}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples:
          - {labels: '{alertname="HolystoneDiskFailing", node="a"}', value: 1}
          - {labels: '{alertname="HolystoneDiskFull", node="b"}', value: 1}
          - {labels: '{alertname="HolystoneDriveWorn", node="c"}', value: 1}
          - {labels: '{alertname="HolystoneDriveErrors", node="d"}', value: 1}

  - name: disks that need a person
    interval: 1m
    input_series:
      - {series: 'up{job="holystone"}', values: 1x70}
      - {series: 'holystone_disks{node="a", class="fast", state="Missing"}', values: 1x70}
      - {series: 'holystone_disks{node="b", class="fast", state="Quarantined"}', values: 1x70}
      - {series: 'holystone_disks{node="c", class="fast", state="Released"}', values: 1x70}
      - {series: 'holystone_disks{node="brief", class="fast", state="Released"}', values: 0x50 1x19}
      - {series: 'holystone_disks{node="d", class="fast", state="Available"}', values: 1x70}
      - {series: 'holystone_disks{node="d", class="never-free", state="Bound"}', values: 1x70}
      - {series: 'holystone_disks{node="d", class="full", state="Bound"}', values: 1x70}
      - {series: 'holystone_disks{node="d", class="full", state="Available"}', values: 0x70}
      - {series: 'holystone_disks{node="d", class="retired", state="Bound"}', values: 0x70}
    promql_expr_test:
      - expr: count by (alertname, node, class) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="HolystoneDiskMissing", node="a", class="fast"}', value: 1}
          - {labels: '{alertname="HolystoneDiskQuarantined", node="b", class="fast"}', value: 1}
          - {labels: '{alertname="HolystoneDiskStuck", node="c"}', value: 1}
          - {labels: '{alertname="HolystoneClassExhausted", class="full"}', value: 1}
          - {labels: '{alertname="HolystoneClassExhausted", class="never-free"}', value: 1}
    alert_rule_test:
      - alertname: HolystoneDiskMissing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {node: a, class: fast, severity: critical}
            exp_annotations: {summary: "A disk of class fast is missing on a. Run: holystone status"}

  - name: the first failed erasure counts, and an old one does not
    interval: 1m
    input_series:
      - {series: 'up{job="holystone"}', values: 1x60}
      - series: 'local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone", node="first"}'
        values: _x50 1x10
      - series: 'local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone", node="again"}'
        values: 1x50 2x9
      - series: 'local_volume_provisioner_persistentvolume_delete_failed_total{job="holystone", node="old"}'
        values: 4x60
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="HolystoneErasureFailed", node="first"}', value: 1}
          - {labels: '{alertname="HolystoneErasureFailed", node="again"}', value: 1}

  - name: controllers that cannot go on
    interval: 1m
    input_series:
      - {series: 'up{job="holystone"}', values: 1x30}
      - {series: 'holystone_reclaim_waiting_volumes{reason="ReclaimFailed"}', values: 1x30}
      - {series: 'holystone_recovery_halted_volumes', values: 2x30}
      - {series: 'holystone_api_requests_total{node="a", result="ok"}', values: 0+10x30}
      - {series: 'holystone_api_requests_total{node="a", result="refused"}', values: 0+2x30}
      - {series: 'holystone_api_requests_total{node="rare", result="ok"}', values: 0+100x30}
      - {series: 'holystone_api_requests_total{node="rare", result="timeout"}', values: 0+1x30}
      - {series: 'holystone_queue_depth{node="b", queue="disks"}', values: 500x30}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="HolystoneReclaimStuck"}', value: 1}
          - {labels: '{alertname="HolystoneRecoveryHalted"}', value: 1}
          - {labels: '{alertname="HolystoneAPIErrors", node="a"}', value: 1}
          - {labels: '{alertname="HolystoneQueueBacklog", node="b"}', value: 1}
