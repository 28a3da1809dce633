package bridge

import "time"

// Fleet is every link that concerns a site, wherever it runs, at one moment. It is the body of /api/fleet.
type Fleet struct {
	Site        string    `json:"site"`
	Host        string    `json:"host"` // of this process
	Time        time.Time `json:"time"`
	ConfigHash  string    `json:"config_hash"`
	ConfigError string    `json:"config_error,omitempty"`
	// Notices say why this view, or that of another site, is incomplete.
	Notices []Notice `json:"notices,omitempty"`
	// Links has each link once, however many replicas it has, in order of name and site.
	Links []FleetLink `json:"links"`
}

// FleetLink is a link as the replica that knows it best has reported it. All its text may be another site's.
//
// Health may also be unknown. State is unknown too if no replica is heard, and the figures are then zero or stale.
// A link whose replicas have fallen silent is down and failing, with the figures of its last report.
type FleetLink struct {
	LinkStatus
	Site     string `json:"site"`                // at which the link runs
	MemberOf string `json:"member_of,omitempty"` // the pattern or super stream link of the file that it belongs to
	// Replica is the one whose status this is. It is zero for a link that was never heard of.
	Replica
	// Others are the link's other replicas that are heard.
	Others []Replica `json:"other_replicas,omitempty"`
	// Unexpected marks a link that this sidecar's file does not place at that site.
	Unexpected bool `json:"unexpected"`
}

// Replica is one sidecar's part in a link.
type Replica struct {
	Host   string `json:"host"`
	Own    bool   `json:"own"`    // it is this process
	Active bool   `json:"active"` // it is heard, has not stopped, and is not standing by
	// ReportedAt is when its last report arrived, by this process's clock.
	ReportedAt       time.Time `json:"reported_at,omitzero"`
	ReportAgeSeconds float64   `json:"report_age_seconds"`
}

// Fleet returns this process's links together with those that other sidecars report. It changes nothing, and never
// waits for a broker.
func (b *Bridge) Fleet() Fleet { return b.fleet(b.ownReport()) }

func (b *Bridge) fleet(status Status, own siteReport) Fleet {
	fleet := Fleet{Site: status.Site, Host: own.Host, Time: status.Time, ConfigHash: status.ConfigHash, ConfigError: status.ConfigError}
	b.reports.mu.Lock()
	defer b.reports.mu.Unlock()
	fleet.Links, fleet.Notices = b.reports.view.links(status.Time, own)
	return fleet
}
