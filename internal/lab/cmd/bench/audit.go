package main

const audited, stamped = "wanbridge, audit: all", "wanbridge, forwarded_at"

// accounting shows what a line in the audit log, and a header with the time, add to the cost of a message.
func accounting() workload {
	x := transfer{stock: stock{size: kib}, warmUp: 1000 * ms, span: 3000 * ms}
	return workload{name: "audit", title: "1 KiB, no delay, with a record of each message", entries: []entry{
		x.by(ours, wanbridge{}, 90_000),
		x.by(audited, wanbridge{settings: "audit: all", auditLog: true}, 90_000),
		x.by(stamped, wanbridge{settings: "forwarded_at: true"}, 90_000),
	}, targets: []target{atLeast(0.85, "rate with `audit: all`, × without", over(audited, ours, rate))}}
}
