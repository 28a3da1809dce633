# Alerts for wanbridge. Each has a runbook in docs/operations.md and tests in alerts_test.yaml.
#
# A link is named by (namespace, link, from, to), whichever replica runs it, so an alert lives through a
# takeover. A standby reports no lag and no backlog, and so max() over the replicas is the active one's figure.
# The sidecar decides what needs attention. Rules that also read plain figures serve sidecars that report no health.
groups:
  - name: wanbridge
    rules:
      - record: link:wanbridge_link_state:max
        expr: max by (namespace, link, from, to, state) (wanbridge_link_state * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_link_health:max
        expr: max by (namespace, link, from, to, health) (wanbridge_link_health * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_link_attention:max
        expr: max by (namespace, link, from, to, cause) (wanbridge_link_attention * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_lag_excess:bool
        expr: |
          max without (cause) (link:wanbridge_link_attention:max{cause="lag"})
          or max by (namespace, link, from, to) (wanbridge_lag_seconds * on (job, instance, link) group_left (from, to) wanbridge_link_info) > bool 60
      - record: link:wanbridge_lag_seconds:max
        expr: max by (namespace, link, from, to) (wanbridge_lag_seconds * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_lag_known:max
        expr: max by (namespace, link, from, to) (wanbridge_lag_known * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_backlog_messages:max
        expr: max by (namespace, link, from, to) (wanbridge_backlog_messages * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_forwarded_messages:rate5m
        expr: sum by (namespace, link, from, to) (rate(wanbridge_forwarded_messages_total[5m]) * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_dropped_messages:rate5m
        expr: sum by (namespace, link, from, to, reason) (rate(wanbridge_dropped_messages_total[5m]) * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: link:wanbridge_parked_messages:rate5m
        expr: sum by (namespace, link, from, to, reason) (rate(wanbridge_parked_messages_total[5m]) * on (job, instance, link) group_left (from, to) wanbridge_link_info)
      - record: site:wanbridge_link_info:count
        expr: count by (namespace, site) (wanbridge_link_info)
      # The links that Prometheus knows of only through reports. The others have the alerts of their own sidecars.
      - record: unscraped:wanbridge_fleet_link_health
        expr: |
          wanbridge_fleet_link_health
          unless on (namespace, site) wanbridge_link_info
          unless on (namespace, link, site) wanbridge_fleet_report_age_seconds == 0

      # A new process cannot know the age of a backlog that it finds, and counts from zero. So the alert
      # holds itself up until the lag is known to be low, or the link has been gone for 15 minutes.
      - alert: WanbridgeLagHigh
        expr: |
          (
              link:wanbridge_lag_seconds:max and link:wanbridge_lag_excess:bool == 1
            or
              last_over_time(link:wanbridge_lag_seconds:max[15m]) and on (namespace, link, from, to) ALERTS{alertname="WanbridgeLagHigh"}
          )
          unless (link:wanbridge_lag_excess:bool == 0 and link:wanbridge_lag_known:max == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) is at least {{ $value | humanizeDuration }} behind"
          runbook: docs/operations.md#wanbridgelaghigh

      # The backlog includes what is in flight, which on a fast, long line is thousands with no lag at all.
      - alert: WanbridgeBacklogNotDraining
        expr: |
          link:wanbridge_backlog_messages:max > 1000
          unless link:wanbridge_backlog_messages:max < 0.95 * link:wanbridge_backlog_messages:max offset 5m
          unless (link:wanbridge_lag_seconds:max < 10 and link:wanbridge_lag_known:max == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) has a backlog of {{ $value | humanize }} that is not draining"
          runbook: docs/operations.md#wanbridgebacklognotdraining

      - alert: WanbridgeLinkDown
        expr: |
          max without (state) (link:wanbridge_link_state:max{state=~"down|connecting"}) == 1
          unless ignoring (state) link:wanbridge_link_state:max{state!~"down|connecting|standby"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) is down"
          runbook: docs/operations.md#wanbridgelinkdown

      # A stalled link reconnects, and looks well until it stalls again.
      - alert: WanbridgeLinkStalled
        expr: max without (state) (max_over_time(link:wanbridge_link_state:max{state="stalled"}[2m])) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) has work and makes no progress"
          runbook: docs/operations.md#wanbridgelinkstalled

      - alert: WanbridgeLinkBlocked
        expr: max without (state) (link:wanbridge_link_state:max{state="blocked"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) is blocked by a broker"
          runbook: docs/operations.md#wanbridgelinkblocked

      # A link that goes from one failing state to another stays in none of them long enough for the alerts above.
      - alert: WanbridgeLinkFailing
        expr: |
          max without (health) (link:wanbridge_link_health:max{health="failing"}) == 1
          unless on (namespace, link, from, to) (
            wanbridge_link_health{health="failing"} * on (job, instance, link) group_left (from, to) wanbridge_link_info == 0
            unless on (job, instance, link) wanbridge_link_state{state="standby"} == 1
          )
          unless on (namespace, link, from, to) ALERTS{alertname=~"WanbridgeLink(Down|Stalled|Blocked)", alertstate="firing"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) cannot move messages"
          runbook: docs/operations.md#wanbridgelinkfailing

      - alert: WanbridgeNoActiveReplica
        expr: |
          max without (state) (link:wanbridge_link_state:max{state="standby"}) == 1
          unless ignoring (state) link:wanbridge_link_state:max{state!="standby"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) is on standby in every replica"
          runbook: docs/operations.md#wanbridgenoactivereplica

      - alert: WanbridgeReplicaDown
        expr: |
          wanbridge_link_state{state="down"} * on (job, instance, link) group_left (from, to) wanbridge_link_info == 1
          and on (namespace, link, from, to) link:wanbridge_link_state:max{state!~"down|connecting|standby"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not take over {{ $labels.link }}"
          runbook: docs/operations.md#wanbridgereplicadown

      - alert: WanbridgeMessagesParked
        expr: max by (namespace, link, from, to) (wanbridge_parked_queue_messages * on (job, instance, link) group_left (from, to) wanbridge_link_info) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) has {{ $value | humanize }} parked"
          runbook: docs/operations.md#wanbridgemessagesparked

      - alert: WanbridgeBufferNearlyFull
        expr: max by (namespace, link, from, to) (wanbridge_buffer_usage_ratio * on (job, instance, link) group_left (from, to) wanbridge_link_info) >= 0.8
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The buffer of {{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) is {{ $value | humanizePercentage }} full"
          runbook: docs/operations.md#wanbridgebuffernearlyfull

      # rate() misses what a process counted before its first scrape, and after a restart that reaches the old count.
      - alert: WanbridgeUnroutableDropped
        expr: |
          sum without (reason) (link:wanbridge_dropped_messages:rate5m{reason="unroutable"}) > 0
          or
            sum by (namespace, link, from, to) (
              (
                wanbridge_dropped_messages_total{reason="unroutable"} > 0
                unless (
                  wanbridge_dropped_messages_total{reason="unroutable"} offset 5m
                  unless on (job, instance) changes(process_start_time_seconds[5m]) > 0
                )
              ) * on (job, instance, link) group_left (from, to) wanbridge_link_info
            )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} drops messages that no queue at {{ $labels.to }} is bound for"
          runbook: docs/operations.md#wanbridgeunroutabledropped

      - alert: WanbridgePossibleGap
        expr: |
          max without (cause) (link:wanbridge_link_attention:max{cause="gap"}) == 1
          or sum by (namespace, link, from, to) (increase(wanbridge_gaps_total[1h]) * on (job, instance, link) group_left (from, to) wanbridge_link_info) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) may have missed messages"
          runbook: docs/operations.md#wanbridgepossiblegap

      - alert: WanbridgeMessagesDiscarded
        expr: max without (cause) (link:wanbridge_link_attention:max{cause="discarding"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) or its buffer has discarded messages"
          runbook: docs/operations.md#wanbridgemessagesdiscarded

      # Every cause that has no alert of its own, those of later versions included.
      - alert: WanbridgeNeedsAttention
        expr: link:wanbridge_link_attention:max{cause!~"gap|discarding|parked|lag|credentials"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) needs attention: {{ $labels.cause }}"
          runbook: docs/operations.md#wanbridgeneedsattention

      # In an active-active pair each message that arrives at a site is stopped once on its way back. A storm
      # is a link that stops far more than arrives (other than while it works off a backlog), or keeps parking loops.
      - alert: WanbridgeLoopStorm
        expr: |
          (
              sum without (reason) (link:wanbridge_dropped_messages:rate5m{reason=~"cycle|hop_limit"}) > 100
            > on (namespace, from) group_left ()
              3 * sum by (namespace, from) (label_replace(sum by (namespace, to) (link:wanbridge_forwarded_messages:rate5m), "from", "$1", "to", "(.*)"))
            unless
              link:wanbridge_lag_seconds:max > 60
          )
          or sum without (reason) (link:wanbridge_parked_messages:rate5m{reason=~"cycle|hop_limit"}) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} ({{ $labels.from }} to {{ $labels.to }}) stops {{ $value | humanize }} looping messages a second"
          runbook: docs/operations.md#wanbridgeloopstorm

      - alert: WanbridgeReloadFailed
        expr: wanbridge_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has refused its config file"
          runbook: docs/operations.md#wanbridgereloadfailed

      - alert: WanbridgeCredentialsFailing
        expr: wanbridge_credentials_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The new credentials of {{ $labels.instance }} fail at {{ $labels.cluster }}"
          runbook: docs/operations.md#wanbridgecredentialsfailing

      - alert: WanbridgeCertificateExpiring
        expr: wanbridge_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has {{ $value | humanizeDuration }} left"
          runbook: docs/operations.md#wanbridgecertificateexpiring

      - alert: WanbridgeSidecarMissing
        expr: up{job=~".*wanbridge.*"} == 0 or absent(wanbridge_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ with $labels.instance }}{{ . }} does not answer{{ else }}No sidecar answers{{ end }} Prometheus"
          runbook: docs/operations.md#wanbridgesidecarmissing

      # Service discovery forgets a deleted pod, and then there is no `up` to be zero.
      - alert: WanbridgeSiteMissing
        expr: max_over_time(site:wanbridge_link_info:count[1d]) unless site:wanbridge_link_info:count
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No sidecar reports the links of {{ $labels.site }} any more"
          runbook: docs/operations.md#wanbridgesitemissing

      - alert: WanbridgeFleetLinkFailing
        expr: max by (namespace, link, site) (unscraped:wanbridge_fleet_link_health{health="failing"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.link }} at {{ $labels.site }} is failing, or has fallen silent"
          runbook: docs/operations.md#wanbridgefleetlinkfailing

      - alert: WanbridgeFleetLinkNeedsAttention
        expr: max by (namespace, link, site) (unscraped:wanbridge_fleet_link_health{health="attention"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.link }} at {{ $labels.site }} reports that it needs attention"
          runbook: docs/operations.md#wanbridgefleetlinkneedsattention

      - alert: WanbridgeFleetLinkUnknown
        expr: min by (namespace, link, site) (unscraped:wanbridge_fleet_link_health{health="unknown"}) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Nothing is heard of {{ $labels.link }} at {{ $labels.site }}"
          runbook: docs/operations.md#wanbridgefleetlinkunknown

      - alert: WanbridgeReportsRejected
        expr: rate(wanbridge_reports_received_total{outcome!="accepted"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gets reports that are {{ $labels.outcome }}"
          runbook: docs/operations.md#wanbridgereportsrejected
