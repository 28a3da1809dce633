// Command wanbridge bridges RabbitMQ clusters across datacenters.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/build"
	"github.com/wanbridge/wanbridge/internal/fault"
)

func main() { os.Exit(execute()) }

func execute() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	err := newRoot().ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	if remedy := fault.Remedy(err); remedy != "" {
		fmt.Fprintln(os.Stderr, remedy)
	}
	return 1
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               "wanbridge",
		Short:             "Bridge RabbitMQ clusters across datacenters",
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: refuseEmpty,
	}
	root.SetOut(os.Stdout) // cobra prints to standard error otherwise
	root.AddCommand(
		newRun(),
		newCheck(),
		newSetup(),
		newImport(),
		newSchema(),
		newStatus(),
		newPause(),
		newResume(),
		newOffsets(),
		newPromote(),
		newParked(),
		newMove(),
		newPrune(),
		newDefinitions(),
		newCutover(),
		newVersion(),
	)
	return root
}

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			cmd.Printf("wanbridge %s (%s, %s/%s)\n", build.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}
