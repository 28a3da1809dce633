package bridge

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/render"
)

// validate returns the configuration to run. One that was built or changed in Go gets its defaults, and is
// then written as a file and loaded again, so that the loader's rules are the only ones.
func validate(given *config.Config) (*config.Config, error) {
	if given == nil {
		return nil, errors.New("there is no configuration")
	}
	if given.Checked() {
		return given, nil
	}
	cfg := *given
	cfg.Links = slices.Clone(cfg.Links)
	for i, link := range cfg.Links {
		cfg.Links[i] = withDefaults(link)
	}
	if _, known := cfg.Clusters[cfg.Site]; cfg.Site != "" && !known && len(cfg.Runs()) == 0 && len(cfg.Links) > 0 {
		return nil, fmt.Errorf("the site %q names no cluster", cfg.Site)
	}
	// Only this site's links are checked, since the environment variables of other sites may be unset here.
	// A configuration with no link is valid: it is how a program stops every link.
	links := cfg.Runs()
	if len(links) == 0 {
		return &cfg, nil
	}
	var file bytes.Buffer
	if err := render.File(&file, links); err != nil {
		return nil, fmt.Errorf("write the configuration as a file: %w", err)
	}
	_, err := config.Parse("wanbridge.yaml", file.Bytes(), config.Options{WithoutSecrets: true})
	if problems, ok := errors.AsType[config.Problems](err); ok {
		err = problemsByLinkName(problems, links)
	}
	return &cfg, err
}

// withDefaults gives each setting that is zero its default, except for booleans, where false may be meant.
func withDefaults(link config.Link) config.Link {
	defaults := config.NewLink(link.Name, link.From, link.To)
	link.From, link.To = defaults.From, defaults.To
	link.Buffer.QueueType = cmp.Or(link.Buffer.QueueType, defaults.Buffer.QueueType)
	settings := reflect.ValueOf(&link).Elem()
	for i := range settings.NumField() {
		if field := settings.Field(i); field.CanSet() && field.IsZero() && field.Kind() != reflect.Bool {
			field.Set(reflect.ValueOf(defaults).Field(i))
		}
	}
	return link
}

// problemsByLinkName names each problem's link in place of its line, since the caller never saw the file.
func problemsByLinkName(problems config.Problems, links []config.Link) (err error) {
	for _, problem := range problems {
		key, index := problem.Key, 0
		if _, scanErr := fmt.Sscanf(key, "links[%d]", &index); scanErr == nil && index < len(links) {
			_, rest, _ := strings.Cut(key, "]")
			key = fmt.Sprintf("links[%q]%s", links[index].Name, rest)
		}
		err = errors.Join(err, fmt.Errorf("%s: %s", key, problem.Message))
	}
	return err
}
