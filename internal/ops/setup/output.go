package setup

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// Script returns the plan as a shell script of rabbitmqctl commands, which stops at the first that fails.
func (p *Plan) Script() (string, error) {
	lines := []string{fmt.Sprintf("# What wanbridge needs of the broker at %q.", p.Site)}
	lines = append(append(lines, p.comments()...), "set -e")
	for _, g := range p.Permissions {
		lines = append(lines, rabbitmqctl("set_permissions --vhost="+shellQuote(g.VHost), g.User, g.Configure, g.Write, g.Read))
	}
	lines = append(lines, p.tagCommands()...)
	for _, policy := range p.Policies {
		definition, err := json.Marshal(policy.Definition)
		if err != nil {
			return "", err
		}
		command := "set_policy"
		if policy.Operator {
			command = "set_operator_policy"
		}
		command += fmt.Sprintf(" --vhost=%s --apply-to queues --priority %d", shellQuote(policy.VHost), policy.Priority)
		lines = append(lines, rabbitmqctl(command, policy.Name, policy.Pattern, string(definition)))
	}
	return strings.Join(lines, "\n") + "\n", nil
}

// DefinitionsScript returns what WriteDefinitions cannot say, as a shell script: the notes and the users' tags.
func (p *Plan) DefinitionsScript() string {
	lines := p.comments()
	if len(p.Tags) > 0 {
		lines = append(lines, "# Definitions cannot set a user's tags without its password, so also run:")
	}
	return strings.Join(append(lines, p.tagCommands()...), "\n") + "\n"
}

func (p *Plan) comments() (lines []string) {
	for _, note := range p.Notes {
		lines = append(lines, "# "+note)
	}
	return lines
}

// tagCommands set the users' tags. Definitions cannot: importing a user without its password clears that.
func (p *Plan) tagCommands() (commands []string) {
	for _, user := range slices.Sorted(maps.Keys(p.Tags)) {
		commands = append(commands, rabbitmqctl("set_user_tags", append([]string{user}, p.Tags[user]...)...))
	}
	return commands
}

// rabbitmqctl ends the options first, so that no name is taken for one. Its input is closed, or it
// could read the rest of a script that is piped to the shell.
func rabbitmqctl(command string, arguments ...string) string {
	for i, argument := range arguments {
		arguments[i] = shellQuote(argument)
	}
	return fmt.Sprintf("rabbitmqctl %s -- %s </dev/null", command, strings.Join(arguments, " "))
}

func shellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// WriteDefinitions writes all of the plan but the tags as definitions to import. They have no users or
// vhosts, since importing those would reset their other settings.
func (p *Plan) WriteDefinitions(w io.Writer) error {
	type rule struct {
		Pattern    string         `json:"pattern"`
		ApplyTo    string         `json:"apply-to"`
		Priority   int            `json:"priority"`
		Definition map[string]any `json:"definition"`
	}
	type policy struct {
		VHost string `json:"vhost"`
		Name  string `json:"name"`
		rule
	}
	type parameter struct {
		VHost     string `json:"vhost"`
		Component string `json:"component"`
		Name      string `json:"name"`
		Value     rule   `json:"value"`
	}
	definitions := struct {
		Permissions []Permission `json:"permissions,omitempty"`
		Policies    []policy     `json:"policies,omitempty"`
		Parameters  []parameter  `json:"parameters,omitempty"`
	}{Permissions: p.Permissions}
	for _, each := range p.Policies {
		if r := (rule{each.Pattern, "queues", each.Priority, each.Definition}); each.Operator {
			definitions.Parameters = append(definitions.Parameters, parameter{each.VHost, "operator_policy", each.Name, r})
		} else {
			definitions.Policies = append(definitions.Policies, policy{each.VHost, each.Name, r})
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(definitions)
}
