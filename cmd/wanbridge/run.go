package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/configfile/reload"
	"github.com/wanbridge/wanbridge/internal/logwriter"
	"github.com/wanbridge/wanbridge/internal/status/dashboard"
)

// logBacklog holds the burst of a thousand links that change state together.
const logBacklog = 2 << 20

type runFlags struct {
	auditLog      string
	file          configFlags
	logFormat     string
	logLevel      slog.Level
	web           dashboard.Options
	waitForConfig bool
	noBalance     bool
	maxMemory     memorySize
}

func newRun() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run a site's links",
		Long: "Run a site's links and its relay, and serve the dashboard and metrics.\n\n" +
			"The file is loaded again when it changes, and on SIGHUP. SIGTERM stops consuming, waits for what is\n" +
			"in flight and acks it, so that a restart duplicates nothing.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			signal.Ignore(syscall.SIGPIPE) // a log whose reader has gone must not end the process
			writer := logwriter.New(cmd.ErrOrStderr(), logBacklog)
			defer writer.Start()()
			options := &slog.HandlerOptions{Level: f.logLevel}
			switch f.logFormat {
			case "text":
				return f.run(cmd.Context(), slog.New(slog.NewTextHandler(writer, options)), lostLines(writer))
			case "json":
				return f.run(cmd.Context(), slog.New(slog.NewJSONHandler(writer, options)), lostLines(writer))
			}
			return fmt.Errorf("--log-format is %q; use text or json", f.logFormat)
		},
	}
	f.file.register(cmd)
	allowEmpty(cmd.PersistentFlags(), "site") // the systemd unit and the chart write --site= for every link
	flags := cmd.Flags()
	flags.StringVar(&f.logFormat, "log-format", "text", "the `format` of the log: text or json")
	flags.TextVar(&f.logLevel, "log-level", slog.LevelInfo, "the least `level` logged: debug, info, warn or error")
	flags.StringVar(&f.auditLog, "audit-log", "", "a `file`, or - for standard output, for a line of JSON on each message that is dropped or parked")
	flags.StringVar(&f.web.Listen, "listen", "127.0.0.1:9720", "the `address` of the dashboard, metrics and API")
	flags.StringArrayVar(&f.web.AllowedHosts, "allow-host", nil, "a host `name` to answer to, such as a proxy's; repeat it for each")
	flags.StringVar(&f.web.WebConfigFile, "web-config-file", "", "a Prometheus web config `file`, for TLS and basic authentication")
	flags.BoolVar(&f.web.Pprof, "pprof", false, "serve profiles under /debug/pprof/")
	flags.Var(&f.maxMemory, "max-memory", "the resident `size` to stay within (default 512MiB, or less under a cgroup limit or GOMEMLIMIT)")
	flags.BoolVar(&f.waitForConfig, "wait-for-config", false, "stay up on a bad first file, and start once it is corrected")
	flags.BoolVar(&f.noBalance, "no-balance", false, "do not share the links with other replicas: stand by, and hand no link over")
	return cmd
}

func (f *runFlags) run(ctx context.Context, log *slog.Logger, logMetrics prometheus.Collector) error {
	gc := tuneGC(f.maxMemory > 0)
	defer runtime.KeepAlive(gc)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	auditLog, err := openAuditLog(ctx, f.auditLog, log)
	if err != nil {
		return err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(logMetrics, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	links := bridge.New(bridge.Options{Log: log, Registerer: registry, AuditLog: auditLog, NoBalance: f.noBalance, MaxMemory: int64(f.maxMemory), Heap: gc})
	reloader := reload.Reloader{Path: f.file.path, Options: f.file.Options, Target: links, Log: log}
	if err := reloader.Load(); err != nil && !f.waitForConfig {
		return err
	}
	log.Info("wanbridge is starting", "version", build.Version(), "site", f.file.Site)

	group, ctx := errgroup.WithContext(ctx)
	f.web.Status, f.web.Fleet, f.web.Gatherer, f.web.Log = links.Status, links.Fleet, registry, log
	f.web.Ready = func() bool { return ctx.Err() == nil && links.Status().ConfigHash != "" }
	// The dashboard and metrics stay up until the links have stopped.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return dashboard.Serve(serving, f.web) })
	group.Go(func() error {
		reloader.Run(ctx, hangups)
		return nil
	})
	links.Run(ctx)
	stopServing()
	if err := group.Wait(); err != nil {
		return err
	}
	log.Info("wanbridge has stopped")
	return nil
}

func lostLines(log *logwriter.Writer) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "wanbridge_log_lines_lost_total",
		Help: "Log lines that were lost because standard error was blocked or closed.",
	}, func() float64 { return float64(log.Loss().Lines) })
}
