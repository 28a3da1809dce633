package lab

import (
	"os/exec"
	"strings"
)

// Shell pipes a script to a shell in which rabbitmqctl reaches this node.
func (n *Node) Shell(t T, script string) {
	t.Helper()
	ctl := n.command("rabbitmqctl")
	shell := exec.Command("sh")
	shell.Dir, shell.Stdin = ctl.Dir, strings.NewReader(script)
	for _, variable := range ctl.Env {
		shell.Env = append(shell.Env, strings.Replace(variable, "PATH=", "PATH="+n.Install.Scripts+":", 1))
	}
	if output, err := shell.CombinedOutput(); err != nil {
		t.Fatalf("on %s: %v\n%s\n%s", n.Name, err, script, output)
	}
}
