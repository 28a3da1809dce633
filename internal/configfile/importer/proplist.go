package importer

import (
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/erlang"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// proplist is a list of a static shovel's settings. Like settings, it reports those that were not taken.
type proplist struct {
	*subject
	path   string
	values map[string]erlang.Term
	keys   []string
}

func (s *subject) proplist(path string, list erlang.Term) proplist {
	p := proplist{subject: s, path: path, values: map[string]erlang.Term{}}
	if list.Exists() && list.Kind != erlang.List {
		s.note(NotConverted, "%s is not a list", strings.TrimSuffix(path, "."))
		return p
	}
	for _, item := range list.Items {
		switch key, value, ok := item.Property(); {
		case !ok:
			s.note(NotConverted, "an item on line %d is not {key, value}", item.Line)
		case p.values[key].Exists():
			s.note(NotConverted, "the key %s is given twice; the first is used", yamldoc.Quote(path+key))
		default:
			p.values[key], p.keys = value, append(p.keys, key)
		}
	}
	return p
}

func (p proplist) take(key string) erlang.Term {
	defer delete(p.values, key)
	return p.values[key]
}

func (p proplist) list(key string) proplist { return p.proplist(p.path+key+".", p.take(key)) }

func (p proplist) reportUnknownKeys() {
	for _, key := range p.keys {
		if p.values[key].Exists() {
			p.note(NotConverted, "the key %s is unknown, or in a place where the plugin does not read it", yamldoc.Quote(p.path+key))
		}
	}
}
