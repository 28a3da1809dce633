package sidecar

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
)

// Fleet returns /api/fleet.
func (s *Sidecar) Fleet() (fleet bridge.Fleet) {
	s.t.Helper()
	lab.Must(s.t, json.Unmarshal([]byte(s.Get("/api/fleet")), &fleet))
	return fleet
}

// WaitFleet waits until a link has a health in the fleet view.
func (s *Sidecar) WaitFleet(name, health string) {
	s.t.Helper()
	lab.Until(s.t, "link "+name+" to be "+health+" in the fleet view", func() error {
		fleet := s.Fleet()
		if !slices.ContainsFunc(fleet.Links, func(l bridge.FleetLink) bool { return l.Name == name && l.Health == health }) {
			return fmt.Errorf("the view is %+v", fleet)
		}
		return nil
	})
}
