# promtool test rules alerts_test.yaml
#
# Replicas a and b run the link orders, from eu to us.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: lag follows the active replica, and ends when the link has caught up
    interval: 1m
    input_series:
      - &a {series: 'wanbridge_link_info{instance="a", link="orders", from="eu", to="us", site="eu"}', values: 1x60}
      - &b {series: 'wanbridge_link_info{instance="b", link="orders", from="eu", to="us", site="eu"}', values: 1x60}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 0 0 90+60x4 1x5}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x11}
      - {series: 'wanbridge_lag_seconds{instance="b", link="orders"}', values: 0x11}
      - {series: 'wanbridge_lag_known{instance="b", link="orders"}', values: 0x11}
    alert_rule_test:
      - {eval_time: 3m, alertname: WanbridgeLagHigh}
      - eval_time: 5m
        alertname: WanbridgeLagHigh
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is at least 4m 30s behind
              runbook: docs/operations.md#wanbridgelaghigh
      - {eval_time: 7m, alertname: WanbridgeLagHigh}

  - name: a short outage is not a lag alert
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 0 50 110 5 0x5}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 2m, alertname: WanbridgeLagHigh}
      - {eval_time: 3m, alertname: WanbridgeLagHigh}
      - {eval_time: 5m, alertname: WanbridgeLagHigh}

  - name: lag outlives a restart, in which it vanishes and then counts from zero under another instance
    interval: 1m
    input_series:
      - {series: 'wanbridge_link_info{instance="a", link="orders", from="eu", to="us", site="eu"}', values: 1x4 stale}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 300+60x4 stale}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x4 stale}
      - {series: 'wanbridge_link_info{instance="c", link="orders", from="eu", to="us", site="eu"}', values: _x8 1x9}
      - {series: 'wanbridge_lag_seconds{instance="c", link="orders"}', values: _x8 5 50 1x7}
      - {series: 'wanbridge_lag_known{instance="c", link="orders"}', values: _x8 0 0 1x7}
    alert_rule_test:
      - eval_time: 7m
        alertname: WanbridgeLagHigh
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is at least 9m 0s behind
              runbook: docs/operations.md#wanbridgelaghigh
      - eval_time: 8m
        alertname: WanbridgeLagHigh
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is at least 5s behind
              runbook: docs/operations.md#wanbridgelaghigh
      - {eval_time: 10m, alertname: WanbridgeLagHigh}

  - name: an unknown lag starts no alert
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 5x9}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 9m, alertname: WanbridgeLagHigh}

  - name: lag ends some time after its link is removed
    interval: 1m
    input_series:
      - {series: 'wanbridge_link_info{instance="a", link="orders", from="eu", to="us", site="eu"}', values: 1x4 stale}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 300x4 stale}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x4 stale}
    alert_rule_test:
      - {eval_time: 21m, alertname: WanbridgeLagHigh}

  - name: a backlog that grows
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_backlog_messages{instance="a", link="orders"}', values: 2000+100x20}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 30x20}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: WanbridgeBacklogNotDraining}
      - eval_time: 10m
        alertname: WanbridgeBacklogNotDraining
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) has a backlog of 3k that is not draining
              runbook: docs/operations.md#wanbridgebacklognotdraining

  - name: a backlog that drains
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_backlog_messages{instance="a", link="orders"}', values: 90000-3000x20}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 30x20}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: WanbridgeBacklogNotDraining}
      - {eval_time: 20m, alertname: WanbridgeBacklogNotDraining}

  - name: a full window on a long line is no backlog
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_backlog_messages{instance="a", link="orders"}', values: 9000x20}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 0.3x20}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WanbridgeBacklogNotDraining}

  - name: a small backlog
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_backlog_messages{instance="a", link="orders"}', values: 1000x20}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 30x20}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WanbridgeBacklogNotDraining}

  - name: down, with a standby, and through attempts to connect
    interval: 1m
    input_series:
      - *a
      - *b
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="down"}', values: 1 0 1 1 0}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="connecting"}', values: 0 1 0 0 0}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="running"}', values: 0 0 0 0 1}
      - {series: 'wanbridge_link_state{instance="b", link="orders", state="standby"}', values: 1x4}
    alert_rule_test:
      - {eval_time: 1m, alertname: WanbridgeLinkDown}
      - eval_time: 2m
        alertname: WanbridgeLinkDown
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is down
              runbook: docs/operations.md#wanbridgelinkdown
      - {eval_time: 2m, alertname: WanbridgeNoActiveReplica}
      - {eval_time: 4m, alertname: WanbridgeLinkDown}

  - name: one replica is down while the other runs the link
    interval: 1m
    input_series:
      - *a
      - *b
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="running"}', values: 1x12}
      - {series: 'wanbridge_link_state{instance="b", link="orders", state="down"}', values: 1x10 0 0}
    alert_rule_test:
      - {eval_time: 10m, alertname: WanbridgeLinkDown}
      - {eval_time: 9m, alertname: WanbridgeReplicaDown}
      - eval_time: 10m
        alertname: WanbridgeReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us, instance: b, state: down}
            exp_annotations:
              summary: b could not take over orders
              runbook: docs/operations.md#wanbridgereplicadown
      - {eval_time: 11m, alertname: WanbridgeReplicaDown}

  - name: a link of the same name elsewhere hides nothing
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_info{instance="c", link="orders", from="us", to="eu", site="us"}', values: 1x60}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="down"}', values: 1x12}
      - {series: 'wanbridge_link_state{instance="c", link="orders", state="running"}', values: 1x12}
    alert_rule_test:
      - eval_time: 12m
        alertname: WanbridgeLinkDown
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is down
              runbook: docs/operations.md#wanbridgelinkdown
      - {eval_time: 12m, alertname: WanbridgeReplicaDown}

  - name: stalls again after each reconnect
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="stalled"}', values: 1 0 1 0 1 0 1 0}
    alert_rule_test:
      - eval_time: 6m
        alertname: WanbridgeLinkStalled
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) has work and makes no progress
              runbook: docs/operations.md#wanbridgelinkstalled

  - name: one stall that heals
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="stalled"}', values: 0 1 0x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: WanbridgeLinkStalled}
      - {eval_time: 7m, alertname: WanbridgeLinkStalled}

  - name: blocked
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="blocked"}', values: 1 0 1 1 1 0}
    alert_rule_test:
      - {eval_time: 2m, alertname: WanbridgeLinkBlocked}
      - eval_time: 4m
        alertname: WanbridgeLinkBlocked
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is blocked by a broker
              runbook: docs/operations.md#wanbridgelinkblocked
      - {eval_time: 5m, alertname: WanbridgeLinkBlocked}

  - name: every replica waits for a lease that nobody in sight holds
    interval: 1m
    input_series:
      - *a
      - *b
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="running"}', values: 1x3 0x5}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="standby"}', values: 0x3 1x5}
      - {series: 'wanbridge_link_state{instance="b", link="orders", state="standby"}', values: 1x9}
    alert_rule_test:
      - {eval_time: 3m, alertname: WanbridgeNoActiveReplica}
      - eval_time: 6m
        alertname: WanbridgeNoActiveReplica
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) is on standby in every replica
              runbook: docs/operations.md#wanbridgenoactivereplica

  - name: parked messages are counted once, though both replicas see them
    interval: 1m
    input_series:
      - *a
      - *b
      - {series: 'wanbridge_parked_queue_messages{instance="a", link="orders"}', values: 0 3 3 0}
      - {series: 'wanbridge_parked_queue_messages{instance="b", link="orders"}', values: 0 3 3 0}
    alert_rule_test:
      - {eval_time: 0m, alertname: WanbridgeMessagesParked}
      - eval_time: 2m
        alertname: WanbridgeMessagesParked
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) has 3 parked
              runbook: docs/operations.md#wanbridgemessagesparked
      - {eval_time: 3m, alertname: WanbridgeMessagesParked}

  - name: a limited buffer fills
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_buffer_usage_ratio{instance="a", link="orders"}', values: 0 0.79 0.79 0.8 0.85}
    alert_rule_test:
      - {eval_time: 2m, alertname: WanbridgeBufferNearlyFull}
      - eval_time: 4m
        alertname: WanbridgeBufferNearlyFull
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: The buffer of orders (eu to us) is 85% full
              runbook: docs/operations.md#wanbridgebuffernearlyfull

  - name: one unroutable drop among echoes
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="unroutable"}', values: 0x5 1x10}
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+600x15}
    alert_rule_test:
      - {eval_time: 5m, alertname: WanbridgeUnroutableDropped}
      - eval_time: 7m
        alertname: WanbridgeUnroutableDropped
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders drops messages that no queue at us is bound for
              runbook: docs/operations.md#wanbridgeunroutabledropped
      - {eval_time: 13m, alertname: WanbridgeUnroutableDropped}

  - name: a gap
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_gaps_total{instance="a", link="orders"}', values: 0x5 1x5}
    alert_rule_test:
      - {eval_time: 5m, alertname: WanbridgePossibleGap}
      - eval_time: 7m
        alertname: WanbridgePossibleGap
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) may have missed messages
              runbook: docs/operations.md#wanbridgepossiblegap

  - name: a gap and drops before the first scrape
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_attention{instance="a", link="orders", cause="gap"}', values: 1x20 0x5}
      - {series: 'wanbridge_link_attention{instance="a", link="orders", cause="discarding"}', values: 1x20 0x5}
      - {series: 'wanbridge_gaps_total{instance="a", link="orders"}', values: 1x25}
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="unroutable"}', values: 5000x25}
    alert_rule_test:
      - eval_time: 0m
        alertname: WanbridgePossibleGap
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders (eu to us) may have missed messages"
              runbook: docs/operations.md#wanbridgepossiblegap
      - eval_time: 0m
        alertname: WanbridgeMessagesDiscarded
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders (eu to us) or its buffer has discarded messages"
              runbook: docs/operations.md#wanbridgemessagesdiscarded
      - eval_time: 0m
        alertname: WanbridgeUnroutableDropped
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders drops messages that no queue at us is bound for"
              runbook: docs/operations.md#wanbridgeunroutabledropped
      - {eval_time: 6m, alertname: WanbridgeUnroutableDropped}
      - {eval_time: 10m, alertname: WanbridgeNeedsAttention}
      - {eval_time: 22m, alertname: WanbridgePossibleGap}
      - {eval_time: 22m, alertname: WanbridgeMessagesDiscarded}

  - name: a restarted process has dropped as many as the last by its first scrape
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="unroutable"}', values: 5000x25}
      - {series: 'process_start_time_seconds{instance="a"}', values: 0x9 590x15}
    alert_rule_test:
      - {eval_time: 9m, alertname: WanbridgeUnroutableDropped}
      - eval_time: 11m
        alertname: WanbridgeUnroutableDropped
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders drops messages that no queue at us is bound for"
              runbook: docs/operations.md#wanbridgeunroutabledropped
      - {eval_time: 17m, alertname: WanbridgeUnroutableDropped}

  - name: a cause with no alert of its own
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_attention{instance="a", link="orders", cause="policy"}', values: 1x9 0x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: WanbridgeNeedsAttention}
      - eval_time: 6m
        alertname: WanbridgeNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us, cause: policy}
            exp_annotations:
              summary: "orders (eu to us) needs attention: policy"
              runbook: docs/operations.md#wanbridgeneedsattention
      - {eval_time: 11m, alertname: WanbridgeNeedsAttention}

  - name: lag goes by the link's own max_lag
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 600x9 20x9}
      - {series: 'wanbridge_lag_known{instance="a", link="orders"}', values: 1x19}
      - {series: 'wanbridge_link_attention{instance="a", link="orders", cause="lag"}', values: 0x9 1x4 0x4}
    alert_rule_test:
      - {eval_time: 9m, alertname: WanbridgeLagHigh}
      - eval_time: 13m
        alertname: WanbridgeLagHigh
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders (eu to us) is at least 20s behind"
              runbook: docs/operations.md#wanbridgelaghigh
      - {eval_time: 16m, alertname: WanbridgeLagHigh}

  - name: a link fails in ever different ways beside a standby, which then takes over
    interval: 1m
    input_series:
      - *a
      - *b
      - {series: 'wanbridge_link_health{instance="a", link="orders", health="failing"}', values: 1x25}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="down"}', values: 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="blocked"}', values: 0 1 0 1 0 1 0 1 0 1 0 1}
      - {series: 'wanbridge_link_health{link="orders", instance="b", health="failing"}', values: 0x25}
      - {series: 'wanbridge_link_state{link="orders", instance="b", state="standby"}', values: 1x11 0x13}
    alert_rule_test:
      - {eval_time: 9m, alertname: WanbridgeLinkFailing}
      - eval_time: 11m
        alertname: WanbridgeLinkFailing
        exp_alerts:
          - exp_labels: {severity: critical, link: orders, from: eu, to: us}
            exp_annotations:
              summary: "orders (eu to us) cannot move messages"
              runbook: docs/operations.md#wanbridgelinkfailing
      - {eval_time: 13m, alertname: WanbridgeLinkFailing}

  - name: a link that stays down has one alert
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_health{instance="a", link="orders", health="failing"}', values: 1x15}
      - {series: 'wanbridge_link_state{instance="a", link="orders", state="down"}', values: 1x15}
    alert_rule_test:
      - {eval_time: 15m, alertname: WanbridgeLinkFailing}

  - name: ordinary echoes, 10,000 a second, with all the traffic going one way
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_info{instance="c", link="back", from="us", to="eu", site="us"}', values: 1x60}
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+600000x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="a", link="orders"}', values: 0x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="c", link="back"}', values: 0+600000x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WanbridgeLoopStorm}

  - name: echoes of Federation's traffic, which no sidecar counts
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+600000x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="a", link="orders"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WanbridgeLoopStorm}

  - name: old echoes in a backlog
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_info{instance="c", link="back", from="us", to="eu", site="us"}', values: 1x60}
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+600000x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="a", link="orders"}', values: 0x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="c", link="back"}', values: 0+600x20}
      - {series: 'wanbridge_lag_seconds{instance="a", link="orders"}', values: 900x20}
    alert_rule_test:
      - {eval_time: 20m, alertname: WanbridgeLoopStorm}

  - name: a thousand echoes for each message that arrives
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_link_info{instance="c", link="back", from="us", to="eu", site="us"}', values: 1x60}
      - {series: 'wanbridge_dropped_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+600000x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="a", link="orders"}', values: 0x20}
      - {series: 'wanbridge_forwarded_messages_total{instance="c", link="back"}', values: 0+600x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: WanbridgeLoopStorm}
      - eval_time: 20m
        alertname: WanbridgeLoopStorm
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) stops 10k looping messages a second
              runbook: docs/operations.md#wanbridgeloopstorm

  - name: a cycle of queue links
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_parked_messages_total{instance="a", link="orders", reason="cycle"}', values: 0+300x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: WanbridgeLoopStorm
        exp_alerts:
          - exp_labels: {severity: warning, link: orders, from: eu, to: us}
            exp_annotations:
              summary: orders (eu to us) stops 5 looping messages a second
              runbook: docs/operations.md#wanbridgeloopstorm

  - name: a refused file
    interval: 1m
    input_series:
      - {series: 'wanbridge_config_last_reload_successful{instance="a"}', values: 1 0 0 1 0x6}
    alert_rule_test:
      - {eval_time: 6m, alertname: WanbridgeReloadFailed}
      - eval_time: 9m
        alertname: WanbridgeReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a has refused its config file
              runbook: docs/operations.md#wanbridgereloadfailed

  - name: a password that fails for longer than a rotation takes
    interval: 1m
    input_series:
      - {series: 'wanbridge_credentials_valid{instance="a", cluster="us"}', values: 1 0 0 1 0x6}
    alert_rule_test:
      - {eval_time: 6m, alertname: WanbridgeCredentialsFailing}
      - eval_time: 9m
        alertname: WanbridgeCredentialsFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, cluster: us}
            exp_annotations:
              summary: The new credentials of a fail at us
              runbook: docs/operations.md#wanbridgecredentialsfailing

  - name: one certificate has ten days left, and one a month
    interval: 1m
    input_series:
      - {series: 'wanbridge_certificate_expiry_timestamp_seconds{instance="a", file="site.pem"}', values: 864300x9}
      - {series: 'wanbridge_certificate_expiry_timestamp_seconds{instance="a", file="ca.pem"}', values: 2592000x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: WanbridgeCertificateExpiring}
      - eval_time: 5m
        alertname: WanbridgeCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, file: site.pem}
            exp_annotations:
              summary: site.pem on a has 10d 0h 0m 0s left
              runbook: docs/operations.md#wanbridgecertificateexpiring

  - name: one sidecar restarts, and later stays away
    interval: 1m
    input_series:
      - {series: 'up{instance="a", job="wanbridge"}', values: 1 0 1 0x9}
      - {series: 'up{instance="x", job="node"}', values: 0x12}
      - {series: 'wanbridge_build_info{instance="b"}', values: 1x12}
    alert_rule_test:
      - {eval_time: 6m, alertname: WanbridgeSidecarMissing}
      - eval_time: 8m
        alertname: WanbridgeSidecarMissing
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: wanbridge}
            exp_annotations:
              summary: a does not answer Prometheus
              runbook: docs/operations.md#wanbridgesidecarmissing

  - name: no sidecar is scraped at all
    interval: 1m
    input_series:
      - {series: 'up{instance="x", job="node"}', values: 1x9}
    alert_rule_test:
      - eval_time: 5m
        alertname: WanbridgeSidecarMissing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No sidecar answers Prometheus
              runbook: docs/operations.md#wanbridgesidecarmissing

  - name: a site's pod is replaced, and later deleted
    interval: 1m
    input_series:
      - {series: 'wanbridge_link_info{instance="a", link="orders", from="eu", to="us", site="eu"}', values: 1x2 stale}
      - {series: 'wanbridge_link_info{instance="b", link="orders", from="eu", to="us", site="eu"}', values: _x4 1x9 stale}
      - {series: 'wanbridge_link_info{instance="c", link="orders", from="us", to="eu", site="us"}', values: 1x60}
    alert_rule_test:
      - {eval_time: 13m, alertname: WanbridgeSiteMissing}
      - eval_time: 19m
        alertname: WanbridgeSiteMissing
        exp_alerts:
          - exp_labels: {severity: critical, site: eu}
            exp_annotations:
              summary: No sidecar reports the links of eu any more
              runbook: docs/operations.md#wanbridgesitemissing

  - name: a spoke that only the hub hears of alerts once, and a scraped link is left to its own alerts
    interval: 1m
    input_series:
      - *a
      - {series: 'wanbridge_fleet_link_health{instance="hub1", link="sales", site="shop", health="failing"}', values: 0 1x9 0x9}
      - {series: 'wanbridge_fleet_link_health{instance="hub2", link="sales", site="shop", health="failing"}', values: 0 1x9 0x9}
      - {series: 'wanbridge_fleet_link_health{instance="hub1", link="stock", site="shop", health="attention"}', values: 1x20}
      - {series: 'wanbridge_fleet_link_health{instance="hub1", link="orders", site="eu", health="failing"}', values: 1x20}
      - {series: 'wanbridge_fleet_link_health{instance="all", link="jobs", site="ap", health="failing"}', values: 1x20}
      - {series: 'wanbridge_fleet_report_age_seconds{instance="all", link="jobs", site="ap"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: WanbridgeFleetLinkFailing}
      - eval_time: 7m
        alertname: WanbridgeFleetLinkFailing
        exp_alerts:
          - exp_labels: {severity: critical, link: sales, site: shop}
            exp_annotations:
              summary: sales at shop is failing, or has fallen silent
              runbook: docs/operations.md#wanbridgefleetlinkfailing
      - {eval_time: 12m, alertname: WanbridgeFleetLinkFailing}
      - {eval_time: 12m, alertname: WanbridgeFleetLinkNeedsAttention}
      - eval_time: 16m
        alertname: WanbridgeFleetLinkNeedsAttention
        exp_alerts:
          - exp_labels: {severity: warning, link: stock, site: shop}
            exp_annotations:
              summary: stock at shop reports that it needs attention
              runbook: docs/operations.md#wanbridgefleetlinkneedsattention

  - name: a link is unknown only if no sidecar has heard of it
    interval: 1m
    input_series:
      - {series: 'wanbridge_fleet_link_health{instance="hub1", link="sales", site="shop", health="unknown"}', values: 1x70}
      - {series: 'wanbridge_fleet_link_health{instance="hub1", link="stock", site="shop", health="unknown"}', values: 1x70}
      - {series: 'wanbridge_fleet_link_health{instance="hub2", link="stock", site="shop", health="unknown"}', values: 0x70}
    alert_rule_test:
      - {eval_time: 50m, alertname: WanbridgeFleetLinkUnknown}
      - eval_time: 65m
        alertname: WanbridgeFleetLinkUnknown
        exp_alerts:
          - exp_labels: {severity: warning, link: sales, site: shop}
            exp_annotations:
              summary: Nothing is heard of sales at shop
              runbook: docs/operations.md#wanbridgefleetlinkunknown

  - name: reports that keep being rejected alert, and a single one does not
    interval: 1m
    input_series:
      - {series: 'wanbridge_reports_received_total{instance="a", outcome="accepted"}', values: 0+12x30}
      - {series: 'wanbridge_reports_received_total{instance="a", outcome="oversized"}', values: 0 1x29}
      - {series: 'wanbridge_reports_received_total{instance="a", outcome="malformed"}', values: 0+5x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WanbridgeReportsRejected}
      - eval_time: 20m
        alertname: WanbridgeReportsRejected
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: malformed}
            exp_annotations:
              summary: a gets reports that are malformed
              runbook: docs/operations.md#wanbridgereportsrejected
