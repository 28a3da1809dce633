package main

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/internal/configfile/importer"
)

func newImport() *cobra.Command {
	var (
		uris, management, vhosts []string
		opts                     importer.Options
	)
	cmd := &cobra.Command{
		Use:   "import [NAME=]FILE...",
		Short: "Convert Shovel and Federation definitions to a configuration file",
		Long: `Convert the shovels, upstreams and policies in the files to one configuration file, on standard output.
A FILE is a definitions export or any part of one, advanced.config or rabbitmq.config, or the RabbitMQ operators' manifests.
Standard error lists what was not converted, what is left to do, and what will behave differently.
Passwords become variables, and are never printed.

NAME is what to call the cluster that FILE came from; give several files one name if they are parts of one cluster.
A FILE of - is standard input.`,
		Example: `  rabbitmqctl export_definitions eu.json
  wanbridge import eu=eu.json us=us.json \
    --uri eu=amqp://bridge@rabbit.eu.example --uri us=amqp://bridge@rabbit.us.example > wanbridge.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if slices.ContainsFunc(vhosts, func(arg string) bool { _, vhost := cutName(arg); return vhost == "" }) {
				return errors.New("--vhost has nothing after its =; give a vhost, or leave the flag out")
			}
			inputs, vhostsByPath := make([]importer.Input, len(args)), byName(vhosts)
			for i, arg := range args {
				in := &inputs[i]
				in.Cluster, in.Path = cutName(arg)
				in.VHost = cmp.Or(append(vhostsByPath[in.Path], vhostsByPath[""]...)...)
				if err := in.Load(cmd.InOrStdin()); err != nil {
					return err
				}
			}
			opts.URIs, opts.Management = byName(uris), byName(management)
			result, err := importer.Import(inputs, opts)
			if err != nil {
				return err
			}
			for _, note := range result.Notes {
				cmd.PrintErrln(note)
			}
			if result.Links == 0 {
				return errors.New("no links: the files have no shovel or federation policy that can be converted")
			}
			cmd.PrintErrln("converted to", english.Plural(result.Links, "link", ""))
			_, err = cmd.OutOrStdout().Write(result.YAML)
			return err
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&uris, "uri", nil, "a cluster's address, as `[NAME=]amqp://user@host`; repeat it for each cluster and node")
	flags.StringArrayVar(&management, "management", nil, "a cluster's management API, as `[NAME=]URL` (default: its host, on the standard port)")
	flags.StringArrayVar(&vhosts, "vhost", nil, "the vhost of a per-vhost export that does not name it, as `[FILE=]VHOST`")
	flags.BoolVar(&opts.Expand, "expand", false, "write a link for each object that a policy matches today, and no patterns")
	flags.BoolVar(&opts.AllNotes, "all-notes", false, "print every note, where many that are alike would be one with a count")
	return cmd
}

// cutName splits NAME=VALUE. An = inside a URI does not count.
func cutName(arg string) (name, value string) {
	if name, value, ok := strings.Cut(arg, "="); ok && !strings.Contains(name, "://") {
		return name, value
	}
	return "", arg
}

func byName(args []string) map[string][]string {
	values := map[string][]string{}
	for _, arg := range args {
		name, value := cutName(arg)
		values[name] = append(values[name], value)
	}
	return values
}
