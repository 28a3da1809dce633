// Command grafana writes the fleet's Grafana dashboard to wanbridge.json.
package main

import (
	"encoding/json"
	"log"
	"os"
)

//go:generate go run .

const file = "wanbridge.json"

func main() {
	data, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(file, data, 0o644); err != nil {
		log.Fatal(err)
	}
}

func generate() ([]byte, error) {
	board, err := fleet().Build()
	if err != nil {
		return nil, err
	}
	// The SDK numbers no panels, and a link to a panel needs its number.
	for i, item := range board.Panels {
		if id := uint32(i + 1); item.Panel != nil {
			item.Panel.Id = &id
		} else {
			item.RowPanel.Id = id
		}
	}
	data, err := json.MarshalIndent(board, "", "  ")
	return append(data, '\n'), err
}
