package main

import (
	"cmp"
	"errors"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/ops/prune"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

func newPrune() *cobra.Command {
	var (
		file   configFlags
		pruner prune.Pruner
		force  bool
	)
	cmd := &cobra.Command{
		Use:   "prune [QUEUE|LINK]...",
		Short: "List the queues that removed links left behind, or delete those named",
		Long: `List the queues of links that are no longer in the file, and Federation's queues that have no consumer.
With names, delete those queues, or all the queues of those links. A queue in use is never deleted.`,
		Example: `  wanbridge prune
  wanbridge prune old-orders
  wanbridge prune --force 'federation: orders -> us'`,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if pruner.Config, err = file.load(); err != nil {
				return err
			}
			pruner.Network = networkAt(file.Site)
			pruner.Skipped = func(place prune.Place) {
				cmd.PrintErrf("skipped %s: no link reads from it, and the user cannot enter it\n", place)
			}
			if len(names) == 0 {
				return listLeftovers(cmd, pruner)
			}
			return pruner.Delete(cmd.Context(), names, force, func(q prune.Queue) {
				cmd.Printf("deleted %s, with %s\n", q, messages(q.Messages))
			})
		},
	}
	file.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&pruner.Cluster, "cluster", "", "look only in this `cluster`")
	flags.StringVar(&pruner.VHost, "vhost", "", "look in this `vhost`, and not in those of the file")
	flags.BoolVar(&force, "force", false, "delete the named queues even if they hold messages")
	return cmd
}

func listLeftovers(cmd *cobra.Command, pruner prune.Pruner) error {
	queues, err := pruner.List(cmd.Context())
	if len(queues) == 0 {
		if err == nil {
			cmd.Println("nothing to prune")
		}
		return err
	}
	rows := [][]string{{"CLUSTER", "VHOST", "LINK", "MESSAGES", "QUEUE"}}
	for _, q := range queues {
		rows = append(rows, []string{q.Place.Cluster.Name, q.Place.VHost, cmp.Or(q.Link, "-"), strconv.Itoa(q.Messages), q.Name})
	}
	return errors.Join(err, terminal.Table(cmd.OutOrStdout(), rows))
}
