// Command brokers keeps two brokers running, so that a developer's test runs need not start their own.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func main() {
	file := flag.String("file", "bin/lab.json", "where to describe the brokers")
	flag.Parse()
	os.Exit(lab.Run("lab", func(t lab.T) {
		path, err := filepath.Abs(*file)
		lab.Must(t, err)
		nodes := lab.Start(t, lab.Spec{Name: "eu"}, lab.Spec{Name: "us"})
		text, err := json.MarshalIndent(nodes, "", "  ")
		lab.Must(t, err)
		lab.Must(t, os.MkdirAll(filepath.Dir(path), 0o750))
		lab.Must(t, os.WriteFile(path, text, 0o600))
		t.Cleanup(func() { _ = os.Remove(path) })

		for _, node := range nodes {
			fmt.Printf("%s  RabbitMQ %s  amqp://%s:%s@%s  %s\n",
				node.Name, node.Version(t), lab.User, lab.Password, node.AMQP, node.ManagementURL())
		}
		fmt.Printf("\nTo use them in tests:\n\n  export %s=%s\n\nCtrl-C stops them.\n", lab.AttachVariable, path)
		<-t.Context().Done()
	}))
}
