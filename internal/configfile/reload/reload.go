// Package reload loads the file again when it changes, or when asked to.
package reload

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wake"
)

const (
	// The file is polled, because that follows a Kubernetes ConfigMap's swap of symbolic links and
	// an editor's rename alike.
	pollInterval = 500 * time.Millisecond
	// retryInterval is for a file that fails because of another, such as a secret not mounted yet.
	retryInterval = 5 * time.Second
)

// Target is given each loaded configuration, or the error of a load that failed.
type Target interface {
	Apply(cfg *config.Config)
	Reject(err error)
}

// Reloader loads a file for a target, again and again.
type Reloader struct {
	Path    string
	Options config.Options
	Target  Target
	Log     *slog.Logger

	loaded   os.FileInfo // the file as it was at the last load
	failure  string      // the error last logged, so that a retry does not log it again
	failedAt time.Time
}

// Load loads the file and tells the target. It returns the error, but leaves the logging of it to Run.
func (r *Reloader) Load() error {
	r.loaded = r.stat()
	cfg, err := config.Load(r.Path, r.Options)
	if err == nil && len(cfg.Links) == 0 && len(cfg.Definitions) > 0 {
		err = fmt.Errorf("%s has definitions, but no link to run; add one, or use wanbridge definitions", r.Path)
	}
	if err != nil {
		r.failedAt = time.Now()
		r.Target.Reject(err)
		return err
	}
	r.failure, r.failedAt = "", time.Time{}
	r.Log.Info("loaded the configuration", "path", r.Path, "hash", cfg.Hash, "links", len(cfg.Runs()))
	for _, warning := range cfg.Warnings {
		r.Log.Warn(warning.String())
	}
	r.Target.Apply(cfg)
	return nil
}

// Run reloads until ctx ends: at each request, and when the file has changed and then stayed as it
// is for one poll, since half a file may be a valid one.
func (r *Reloader) Run(ctx context.Context, requests <-chan os.Signal) {
	for seen := r.loaded; ; {
		select {
		case <-ctx.Done():
			return
		case <-requests:
			r.failure = ""
		case <-wake.After(pollInterval):
			before := seen
			seen = r.stat()
			unlogged := !r.failedAt.IsZero() && r.failure == ""
			overdue := !r.failedAt.IsZero() && time.Since(r.failedAt) >= retryInterval
			if !sameFile(seen, before) || sameFile(seen, r.loaded) && !unlogged && !overdue {
				continue
			}
		}
		if err := r.Load(); err != nil && err.Error() != r.failure {
			r.failure = err.Error()
			r.Log.Error("reload failed; what was running keeps running", "error", err)
		}
	}
}

func (r *Reloader) stat() os.FileInfo {
	info, _ := os.Stat(r.Path) // a missing file is a state like any other, and loading it says why
	return info
}

func sameFile(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
