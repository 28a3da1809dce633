// Package setup works out what a broker needs for a file's links: the least permissions of each user, and
// policies that keep all others off the links' own queues. It dials nothing, and reads no password.
package setup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/ops/permission"
	"github.com/wanbridge/wanbridge/internal/plan"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

// defaultAdministrator is the user of a URI that names none.
const defaultAdministrator = "guest"

// Options say which broker to plan for.
type Options struct {
	Site      string
	Users     map[string]string // by site: as whom its sidecar logs in to this broker, where the file does not show it
	Priority  int               // of the shields
	OwnPolicy []string          // the IDs of links whose buffers the shields leave out
}

// Plan is what one broker needs.
type Plan struct {
	Site        string
	Permissions []Permission
	Tags        map[string][]string // by user
	Policies    []Policy
	Notes       []string // what applying it replaces, and what it leaves to do; each is one line
}

// Permission is what a user may do in a vhost.
type Permission struct {
	User      string `json:"user"`
	VHost     string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

type userInVHost struct{ user, vhost string }

type planner struct {
	opts         Options
	plan         *Plan
	broker       config.Cluster
	grants       map[userInVHost]*grant
	linksByVHost map[string][]config.Link // by vhost, the links that keep their queues there
}

// New plans for the broker at one site of the file at path. It covers the sidecars of all sites, since a
// user has one set of permissions in a vhost, whoever logs in with it.
func New(path string, opts Options) (*Plan, error) {
	source, err := readFile(path, opts.Site)
	if err != nil {
		return nil, err
	}
	file, err := source.parseAs("")
	if err != nil {
		return nil, err
	}
	broker, defined := file.Clusters[opts.Site]
	if !defined {
		return nil, fmt.Errorf("--site %q names no cluster (defined: %s)", opts.Site, strings.Join(slices.Sorted(maps.Keys(file.Clusters)), ", "))
	}
	if broker.Protocol == config.AMQP10 {
		return nil, fmt.Errorf("%q has protocol: amqp10, and setup is for RabbitMQ; allow the user there to send to, or receive from, each link's address", opts.Site)
	}
	if err := checkOptions(file, opts); err != nil {
		return nil, err
	}
	p := planner{opts, &Plan{Site: opts.Site, Tags: map[string][]string{}}, broker, map[userInVHost]*grant{}, map[string][]config.Link{}}
	p.plan.notef("The users and vhosts must exist. A user's permissions in a vhost are replaced, so let it serve only this file's links.")
	sites := map[string]bool{}
	for _, link := range file.Links {
		if p.isThisBroker(link.From.Cluster) || p.isThisBroker(link.To.Cluster) {
			sites[link.Site()] = true
		}
	}
	hasDefinitions, err := p.addDefinitions(file)
	if err != nil {
		return nil, err
	}
	if len(sites) == 0 && !hasDefinitions {
		return nil, fmt.Errorf("no link has an end at %q", opts.Site)
	}
	for _, site := range slices.Sorted(maps.Keys(sites)) {
		// Each site has its own view of the logins.
		view, err := source.parseAs(site)
		if err != nil {
			return nil, err
		}
		for _, link := range view.Runs() {
			if err := p.addLink(link); err != nil {
				return nil, err
			}
		}
		// A sidecar without --site runs every link, and its replicas may count each other in another vhost.
		for _, links := range [][]config.Link{view.Runs(), view.Links} {
			if err := p.addReplicas(site, links); err != nil {
				return nil, err
			}
		}
		p.addReports(view)
	}
	if !sites[opts.Site] {
		if view, err := source.parseAs(opts.Site); err == nil { // otherwise no sidecar can run there
			p.addReports(view)
		}
	}
	p.finish()
	return p.plan, nil
}

func checkOptions(file *config.Config, opts Options) error {
	for _, id := range opts.OwnPolicy {
		if !slices.ContainsFunc(file.Links, func(l config.Link) bool { return l.ID == id && plan.For(l).Buffered }) {
			return fmt.Errorf("--own-policy %q names no link from an exchange", id)
		}
	}
	for site, user := range opts.Users {
		if _, defined := file.Clusters[site]; !defined || user == "" {
			return fmt.Errorf("--user %q is not SITE=USER for a cluster of the file", site+"="+user)
		}
	}
	return nil
}

// isThisBroker reports whether a cluster of the file is this broker, which the file may have under several names.
func (p *planner) isThisBroker(cluster config.Cluster) bool {
	if cluster.Protocol == config.AMQP10 {
		return false
	}
	return cluster.Name == p.broker.Name || hasAddress(cluster) && config.Endpoint{Cluster: cluster}.Beside(config.Endpoint{Cluster: p.broker})
}

func hasAddress(cluster config.Cluster) bool {
	return len(cluster.AMQP.Addresses) > 0 && !slices.Contains(cluster.AMQP.Addresses, config.Address{})
}

func (p *planner) addLink(link config.Link) (err error) {
	if at := link.ControlEnd(); p.isThisBroker(at.Cluster) {
		p.linksByVHost[at.VHost] = append(p.linksByVHost[at.VHost], link)
		err = p.addEnd(link, at, permission.Source(link, nil), "")
	}
	if p.isThisBroker(link.To.Cluster) {
		var tag string
		if link.TrustUserID || link.SetProperties.UserID != nil {
			tag = "impersonator"
		}
		err = cmp.Or(err, p.addEnd(link, link.To.Endpoint, permission.Destination(link, nil), tag))
		if plan.For(link).HearsEvents() {
			err = cmp.Or(err, p.addEvents(link))
		}
		if link.To.KeepExchange {
			p.plan.notef("Link %q has keep_exchange, so its user may publish to every exchange of vhost %q.", link.ID, link.To.VHost)
		}
	}
	return err
}

// addReplicas lets the replicas that run these links count each other, if they do so at this broker and with the site's login.
func (p *planner) addReplicas(site string, links []config.Link) error {
	group, shares := plan.Replicas(site, links)
	if !shares || group.Host.Site() != site || !p.isThisBroker(group.At().Cluster) {
		return nil
	}
	return p.addEnd(group.Host, group.At(), permission.Replicas(group), "")
}

// addEnd grants the needs at one end of a link to the logins that have them, and gives the AMQP user a tag, if any.
func (p *planner) addEnd(link config.Link, at config.Endpoint, needs []permission.Need, tag string) error {
	if !hasAddress(at.Cluster) {
		return unsetVariableError(fmt.Sprintf("the user and the vhost of cluster %q", at.Cluster.Name))
	}
	var all grant
	all.add(link, at, needs)
	if hasUnsetVariable(fmt.Sprint(at.VHost, all.configure, all.write, all.read, link.Name, link.RenamedFrom)) {
		return unsetVariableError(fmt.Sprintf("a name in link %q", link.ID))
	}
	overAMQP := slices.DeleteFunc(slices.Clone(needs), func(n permission.Need) bool { return n.Stream })
	overStream := slices.DeleteFunc(needs, func(n permission.Need) bool { return !n.Stream })
	addLogin := func(login config.Login, needs []permission.Need, tag string) error {
		return p.addLogin(link.Site(), at.VHost, login, tag, func(g *grant) { g.add(link, at, needs) })
	}
	err := addLogin(at.Cluster.AMQP.Login, overAMQP, tag)
	if len(overStream) > 0 {
		err = cmp.Or(err, addLogin(at.Cluster.Stream.Login, overStream, ""))
	}
	if management.Available(at.Cluster) { // which shows only the vhosts in which the user has an entry, however empty
		err = cmp.Or(err, addLogin(at.Cluster.Management.Login, nil, "management"))
	}
	return err
}

// addLogin extends the grant in a vhost of the user with which a site logs in.
func (p *planner) addLogin(site, vhost string, login config.Login, tag string, extend func(*grant)) error {
	if login.TokenFile != "" {
		p.plan.notef("The sidecar at %q logs in with a token, whose scopes must allow what docs/permissions.md lists; nothing here does.", site)
		return nil
	}
	user, err := p.user(site, login)
	if err != nil {
		return err
	}
	if user == defaultAdministrator {
		p.plan.notef("The user %q is the broker's default administrator, and is left as it is. Give the sidecar at %q a user of its own.", user, site)
		return nil
	}
	h := userInVHost{user, vhost}
	p.grants[h] = cmp.Or(p.grants[h], &grant{})
	extend(p.grants[h])
	if tag != "" {
		p.plan.Tags[user] = sortedSet(append(p.plan.Tags[user], tag))
	}
	return nil
}

func (p *planner) user(site string, login config.Login) (string, error) {
	if login.Username != "" && !hasUnsetVariable(login.Username) {
		return login.Username, nil
	}
	if user, given := p.opts.Users[site]; given {
		return user, nil
	}
	why := errors.New("it is in a certificate, or in a variable that is not set")
	if login.UsernameFile != "" {
		var user string
		if user, _, why = dial.Credentials(config.Login{UsernameFile: login.UsernameFile}); why == nil {
			p.plan.notef("The sidecar at %q is taken to be the user %q, as in this machine's %q; --user says otherwise.", site, user, login.UsernameFile)
			return user, nil
		}
	}
	return "", fault.With(fmt.Errorf("the file does not show the user of the sidecar at %q: %w", site, why), fmt.Sprintf("Add --user %s=USER.", site))
}

func (p *planner) finish() {
	for h, g := range p.grants {
		p.plan.Permissions = append(p.plan.Permissions, Permission{h.user, h.vhost, g.configure.String(), g.write.String(), g.read.String()})
	}
	slices.SortFunc(p.plan.Permissions, func(a, b Permission) int {
		return cmp.Or(strings.Compare(a.User, b.User), strings.Compare(a.VHost, b.VHost))
	})
	if len(p.plan.Tags) > 0 {
		p.plan.notef("set_user_tags replaces a user's tags, so add any others that it must keep.")
	}
	if len(p.linksByVHost) > 0 {
		p.plan.notef("The policy and the operator policy %q take all others up to priority %d off wanbridge's queues, limits and mirroring included. "+
			"If you have given a buffer a policy, keep it with --own-policy LINK.", shieldName, p.opts.Priority-1)
	}
	for _, vhost := range slices.Sorted(maps.Keys(p.linksByVHost)) {
		p.plan.addShieldPolicies(vhost, p.linksByVHost[vhost], p.opts)
	}
}

func (p *Plan) notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(p.Notes, note) {
		p.Notes = append(p.Notes, note)
	}
}
