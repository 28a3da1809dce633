// Package dashboard serves a sidecar's read-only HTTP interface: dashboard, API, metrics and probes.
package dashboard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	toolkit "github.com/prometheus/exporter-toolkit/web"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/limit"
)

const (
	readTimeout    = 10 * time.Second // requests have no body
	writeTimeout   = time.Minute      // a full history over a poor line; pprof extends it by itself
	idleTimeout    = 2 * time.Minute  // outlasts the usual scrape intervals, so Prometheus keeps its connection
	shutdownGrace  = time.Second      // a slow client must not delay the exit
	maxHeaderBytes = 64 << 10
)

// Options say where to listen and what to serve.
type Options struct {
	Listen        string
	WebConfigFile string   // exporter-toolkit's file for TLS and basic authentication; optional
	AllowedHosts  []string // names to answer to beside this machine's, such as a proxy's
	Pprof         bool
	Status        func() bridge.Status
	Fleet         func() bridge.Fleet
	Ready         func() bool
	Gatherer      prometheus.Gatherer
	Log           *slog.Logger
}

// Serve serves until ctx ends, and then returns nil. It fails at once if it cannot listen or the
// web config file is bad. The address is logged as "Listening on".
func Serve(ctx context.Context, o Options) error {
	if _, err := limit.ReadFile(o.WebConfigFile, limit.CredentialFile); err != nil && o.WebConfigFile != "" {
		return fmt.Errorf("load web config: %w", err) // the toolkit would read a file of any size
	}
	if err := toolkit.Validate(o.WebConfigFile); err != nil {
		return fmt.Errorf("load web config %s: %w", o.WebConfigFile, err)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return fault.With(fmt.Errorf("serve HTTP: %w", err), "Give --listen a free host:port of this machine.")
	}
	defer func() { _ = listener.Close() }()

	samples := new(history)
	server := &http.Server{
		Handler:        checkHost(o, listener.Addr(), routes(o, samples)),
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
	}

	var group sync.WaitGroup
	defer group.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() { samples.run(ctx, o.Fleet) })
	group.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close()
		}
	})
	err = toolkit.Serve(listener, server, &toolkit.FlagConfig{WebConfigFile: &o.WebConfigFile}, o.Log)
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return fmt.Errorf("serve HTTP on %s: %w", listener.Addr(), err)
}
