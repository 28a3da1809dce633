package setup

import (
	"cmp"
	"fmt"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// addDefinitions grants what `wanbridge definitions` and `wanbridge cutover` need at this broker, to the logins that
// they have without --site. It reports whether any of the file's definitions have an end here.
func (p *planner) addDefinitions(file *config.Config) (found bool, err error) {
	for _, d := range file.Definitions {
		if p.isThisBroker(d.From.Cluster) {
			found, err = true, cmp.Or(err, p.addDefinitionsEnd(d.From, management.Monitoring, nil))
			p.plan.notef("The tag monitoring lets `wanbridge cutover` see every connection. `wanbridge definitions` needs only the tag management at its source.")
		}
		if !p.isThisBroker(d.To.Cluster) {
			continue
		}
		tag := "management"
		if d.Copies(config.Policies) {
			tag = management.Policymaker
		}
		found, err = true, cmp.Or(err, p.addDefinitionsEnd(d.To, tag, permission.Defining()))
		p.plan.notef("The definitions %q need all three permissions on every queue and exchange of vhost %q. To keep those from the sidecar, "+
			"put the definitions in a file with a user of its own.", d.Name, d.To.VHost)
		if d.Copies(config.VHosts) {
			p.plan.notef("Creating the vhost %q takes the tag administrator, which nothing here grants.", d.To.VHost)
		}
	}
	return found, err
}

func (p *planner) addDefinitionsEnd(at config.Endpoint, tag string, needs []permission.Need) error {
	if !hasAddress(at.Cluster) || hasUnsetVariable(at.VHost) {
		return unsetVariableError(fmt.Sprintf("the user and the vhost of cluster %q", at.Cluster.Name))
	}
	err := p.addLogin(p.opts.Site, at.VHost, at.Cluster.AMQP.Login, "", func(g *grant) { g.add(config.Link{}, at, needs) })
	if management.Available(at.Cluster) {
		err = cmp.Or(err, p.addLogin(p.opts.Site, at.VHost, at.Cluster.Management.Login, tag, func(*grant) {}))
	}
	return err
}
