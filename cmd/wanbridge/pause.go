package main

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/health"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/control"
	"github.com/wanbridge/wanbridge/internal/terminal"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func newPause() *cobra.Command {
	var note health.PauseNote
	cmd := &cobra.Command{
		Use:   "pause {LINK | --all}",
		Short: "Stop a link in all its replicas, until it is resumed",
		Long: `Stop a link in all its replicas, until it is resumed. Within seconds it settles what is in flight and takes no more.
The pause is kept in the source broker, so it outlasts restarts. Messages wait at the source, and lag is still measured.`,
		PreRunE: func(*cobra.Command, []string) error {
			note.By, note.Time = cmp.Or(note.By, localUser()), time.Now()
			return cmp.Or(checkNoteText("by", note.By), checkNoteText("reason", note.Reason))
		},
	}
	cmd.Flags().StringVar(&note.Reason, "reason", "", "why, as a line of `text` for the link's status")
	cmd.Flags().StringVar(&note.By, "by", "", "the `name` of who pauses, for the link's status (default: user@host)")
	return onPauseSwitch(cmd, func(link config.Link, _ amqp091.Network, s control.PauseSwitch) error {
		ctx := cmd.Context()
		s = s.WithNote(note)
		switch changed, err := s.Pause(ctx); {
		case err != nil:
			return err
		case changed:
			cmd.Println(link.ID, "paused")
			if err := s.StoreNote(ctx); err != nil && (note.Reason != "" || cmd.Flags().Changed("by")) {
				cmd.PrintErrf("%s: the status may not show who paused it or why: %s\n", link.ID, terminal.Printable(err.Error()))
			}
		default:
			if first := s.Note(ctx); first.By != "" {
				cmd.Printf("%s was paused already (%s)\n", link.ID, terminal.Printable(first.Concern(link.ID).Reason))
			} else {
				cmd.Println(link.ID, "was paused already")
			}
		}
		return nil
	})
}

func newResume() *cobra.Command {
	cmd := &cobra.Command{Use: "resume {LINK | --all}", Short: "Let a paused link continue, or one whose destination was promoted"}
	return onPauseSwitch(cmd, func(link config.Link, network amqp091.Network, s control.PauseSwitch) error {
		switch changed, err := s.Resume(cmd.Context()); {
		case err != nil:
			return err
		case liftFence(cmd, link, network) || changed:
			cmd.Println(link.ID, "resumed")
		default:
			cmd.Println(link.ID, "was not paused")
		}
		return nil
	})
}

func onPauseSwitch(cmd *cobra.Command, act func(config.Link, amqp091.Network, control.PauseSwitch) error) *cobra.Command {
	var file configFlags
	file.register(cmd)
	return file.onLinkOrAll(cmd, func(cmd *cobra.Command, link config.Link, network amqp091.Network) error {
		conn, err := network.Source(link, cmd.Name()).Connect(cmd.Context())
		if err != nil {
			return err
		}
		defer conn.Close()
		return act(link, network, control.NewPauseSwitch(link, network, conn))
	})
}

func checkNoteText(flag, text string) error {
	if len(text) > control.MaxNoteLength || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("--%s must be one line of text, of at most %d bytes", flag, control.MaxNoteLength)
	}
	return nil
}

// localUser gives a number for a user who has no name, as in a container.
func localUser() string {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(os.Getenv("SUDO_USER"), name) + "@" + host
}
