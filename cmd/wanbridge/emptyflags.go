package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// mayBeEmpty annotates a flag for which the empty string is a value of its own.
const mayBeEmpty = "wanbridge_may_be_empty"

func allowEmpty(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		cobra.CheckErr(flags.SetAnnotation(name, mayBeEmpty, []string{"true"}))
	}
}

// refuseEmpty fails on an empty flag or argument, which is what a shell makes of an unset variable. If it
// counted as not given, it would send a command to the default broker, queue or site.
func refuseEmpty(cmd *cobra.Command, args []string) (err error) {
	if cmd.Name() == cobra.ShellCompRequestCmd {
		return nil // the word to complete may be empty
	}
	blank := func(value string) bool { return strings.TrimSpace(value) == "" }
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if slices.ContainsFunc(values, blank) && flag.Annotations[mayBeEmpty] == nil {
			err = errors.Join(err, fmt.Errorf("--%s is empty; give it a value, or leave it out", flag.Name))
		}
	})
	if i := slices.IndexFunc(args, blank); i >= 0 {
		err = errors.Join(err, fmt.Errorf("argument %d is empty", i+1))
	}
	return err
}
