package main

import (
	"slices"
	"time"
)

// A sample is a transfer at one moment.
type sample struct {
	at             time.Duration // since the first message arrived
	ready          int           // at the source
	arrived        int           // at the destination
	wanBytes       int64         // in the direction of the messages
	cpu, brokerCPU time.Duration
	window         int
}

// A series is samples in order of time.
type series []sample

func (s series) last() sample { return s[len(s)-1] }

// since returns the samples from a time on.
func (s series) since(at time.Duration) series {
	i, _ := slices.BinarySearchFunc(s, at, func(s sample, at time.Duration) int { return int(s.at - at) })
	return s[i:]
}

// slope returns a value's growth per second, by least squares: on a long line messages arrive in
// clumps, and the two ends alone would gain or lose a whole one.
func (s series) slope(value func(sample) float64) float64 {
	var sumT, sumV, sumTT, sumTV float64
	for _, sample := range s {
		t, v := sample.at.Seconds(), value(sample)
		sumT, sumV, sumTT, sumTV = sumT+t, sumV+v, sumTT+t*t, sumTV+t*v
	}
	n := float64(len(s))
	return (n*sumTV - sumT*sumV) / (n*sumTT - sumT*sumT)
}

// arrivedBy returns how many messages are known to have arrived by a time.
func (s series) arrivedBy(at time.Duration) int {
	if before := s[:len(s)-len(s.since(at+1))]; len(before) > 0 {
		return before.last().arrived
	}
	return 0
}

// peakUnacked returns the most messages that had left the source's backlog, and whose arrival could
// not yet be known there. The broker's own figure is refreshed too seldom to show a peak.
func (s series) peakUnacked(backlog int, oneWay time.Duration) (peak int) {
	for _, sample := range s {
		peak = max(peak, backlog-sample.ready-s.arrivedBy(sample.at-oneWay))
	}
	return peak
}

// reaches returns the end of the first span in which messages arrived at a rate, or the end of all.
func (s series) reaches(rate float64, span time.Duration) time.Duration {
	for _, sample := range s {
		if float64(sample.arrived-s.arrivedBy(sample.at-span)) >= rate*span.Seconds() {
			return sample.at
		}
	}
	return s.last().at
}

// windows returns the least and the greatest window.
func (s series) windows() (least, most int) {
	least = s[0].window
	for _, sample := range s {
		least, most = min(least, sample.window), max(most, sample.window)
	}
	return least, most
}

// settled returns when the window came within a quarter of its last value for good.
func (s series) settled() time.Duration {
	final := s.last().window
	for i, sample := range slices.Backward(s) {
		if 4*sample.window < 3*final || 4*sample.window > 5*final {
			return s[i+1].at
		}
	}
	return 0
}
