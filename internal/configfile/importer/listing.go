package importer

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	// A listing starts with rabbitmqctl's banner, or else with a header or a row of several columns.
	listingStart = regexp.MustCompile(`\A(?:Listing [a-z ]+|Timeout: |Exporting definitions|[^\s#][^\t\n]*\t[^\t\n]|"?(?:component|vhost|name)"?,)`)
	banner       = regexp.MustCompile(`^(?:Listing ([a-z ]+?)(?: for vhost "?(.*?)"?)? \.\.\.|Timeout: .*|Exporting definitions.*)$`)

	// The columns that rabbitmqctl prints with no header, by their number.
	usualColumns = map[int][]string{3: {"component", "name", "value"}, 6: {"vhost", "name", "pattern", "apply-to", "definition", "priority"}}
)

// listing is one of the tables that rabbitmqctl's list commands print.
type listing struct {
	of, vhost string // as far as a banner says
	columns   []string
}

// readListing reads any number of tables, with tabs or as CSV.
func (f *file) readListing() error {
	f.parts = make([]definitions, 1)
	var table listing
	number := 0
	for raw := range bytes.Lines(f.Data) {
		if number++; number > maxObjects {
			return errLongList
		} else if len(raw) > maxDefinition {
			return errLargeDefinition
		}
		line := strings.TrimRight(string(raw), " \r\n")
		if m := banner.FindStringSubmatch(strings.TrimSpace(line)); m != nil {
			table = listing{of: m[1], vhost: m[2]}
			continue
		}
		if strings.TrimSpace(line) == "" || strings.HasPrefix(table.of, "operator") { // which cannot federate, and outrank nothing
			continue
		}
		cells := splitRow(line)
		if table.isHeader(cells) {
			table.columns = cells
			continue
		}
		o, ok := table.row(cells)
		if !ok {
			return fmt.Errorf("%s:%d: this is not a row of a rabbitmqctl list with its header and tabs; list it with --formatter json, or %s", f.Path, number, exportRemedy)
		}
		if table.of == "exchanges" {
			o.Type = cmp.Or(o.Type, "direct") // so that it is taken for an exchange; which type does not matter
		}
		if o.Messages = o.Messages || table.of == "queues"; table.of != "" && !slices.Contains(usefulLists, table.of) {
			continue
		}
		if err := f.addItems(objects{o}); err != nil {
			return err
		}
	}
	return nil
}

var usefulLists = []string{"runtime parameters", "global runtime parameters", "policies", "queues", "exchanges"}

// isHeader allows for a table that follows another with no banner between them, and for a queue that is called name.
func (t listing) isHeader(cells []string) bool {
	isColumn := func(cell string) bool {
		return slices.Contains([]string{"value", "pattern", "type", "messages", "arguments"}, cell)
	}
	return slices.Contains(cells, "name") && (t.columns == nil && cells[0] == "name" || slices.ContainsFunc(cells, isColumn))
}

func splitRow(line string) []string {
	if !strings.Contains(line, "\t") && strings.Contains(line, ",") {
		if cells, err := csv.NewReader(strings.NewReader(line)).Read(); err == nil {
			return cells
		}
	}
	return strings.Split(line, "\t")
}

var listedQueueType = regexp.MustCompile(`"x-queue-type",\s*"(\w+)"`)

func (t listing) row(cells []string) (o object, ok bool) {
	columns := t.columns
	if columns == nil {
		columns = usualColumns[len(cells)]
	}
	if len(cells) != len(columns) {
		return o, t.of != "" && !slices.Contains(usefulLists, t.of)
	}
	row := map[string]string{}
	for i, column := range columns {
		row[column] = cells[i]
	}
	o = object{
		VHost: cmp.Or(row["vhost"], t.vhost), Name: row["name"], Component: row["component"], Type: row["type"],
		Pattern: row["pattern"], ApplyTo: row["apply-to"], Priority: json.Number(row["priority"]),
		AutoDelete: row["auto_delete"] == "true", Internal: row["internal"] == "true",
		Messages: row["messages"] != "", Arguments: arguments{internal: strings.Contains(row["arguments"], `"x-internal-purpose"`)},
	}
	if m := listedQueueType.FindStringSubmatch(row["arguments"]); m != nil {
		o.Arguments.queueType = m[1]
	}
	if value, listed := row["value"]; listed {
		o.Value = json.RawMessage(value)
		return o, json.Valid(o.Value)
	}
	definition, listed := row["definition"]
	return o, !listed || o.Definition.UnmarshalJSON([]byte(definition)) == nil
}
