package engine

import "testing"

func TestAMeterStartsWithTheExpectedReasonsAndCountsAnyOther(t *testing.T) {
	m := NewMeter(nil)
	counts := m.Counts()
	_, dropped := counts.Dropped[string(ReasonRetry)]
	_, parked := counts.Parked[string(ReasonRetry)]
	if !dropped || parked {
		t.Errorf("a retry is only ever dropped, but the meter starts with %+v", counts)
	}
	m.parked.add(ReasonRetry)
	m.dropped.add("unlisted")
	if counts = m.Counts(); counts.Parked[string(ReasonRetry)] != 1 || counts.Dropped["unlisted"] != 1 {
		t.Errorf("counted %+v", counts)
	}
}
