package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/wanbridge/wanbridge/internal/logwriter"
)

// openAuditLog returns where --audit-log leads, or nil. It opens a file again at each SIGHUP, until ctx ends.
func openAuditLog(ctx context.Context, path string, log *slog.Logger) (io.Writer, error) {
	switch path {
	case "":
		return nil, nil
	case "-":
		return os.Stdout, nil
	}
	file, err := logwriter.OpenFile(path)
	if err != nil {
		return nil, fmt.Errorf("--audit-log: %w", err)
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	go func() { // never joined, since a dead disk can hold it for ever
		defer signal.Stop(hangups)
		for {
			select {
			case <-ctx.Done():
				return
			case <-hangups:
			}
			if err := file.Reopen(); err != nil {
				log.Error("the audit log could not be reopened", "error", err)
			} else {
				log.Info("the audit log was reopened")
			}
		}
	}()
	return file, nil
}
