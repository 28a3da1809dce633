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

// vet returns the configuration to run. One that did not come from a file as it is gets its defaults, and
// is written as a file and loaded, so that the rules exist once.
func vet(given *config.Config) (*config.Config, error) {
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
	// Other sites' links may lack their variables. Having no link is how a program stops them all.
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
		err = byName(problems, links)
	}
	return &cfg, err
}

// withDefaults fills in the settings that are zero and have another default. A false is taken as meant.
func withDefaults(link config.Link) config.Link {
	usual := config.NewLink(link.Name, link.From, link.To)
	link.From, link.To = usual.From, usual.To
	link.Buffer.QueueType = cmp.Or(link.Buffer.QueueType, usual.Buffer.QueueType)
	settings := reflect.ValueOf(&link).Elem()
	for i := range settings.NumField() {
		if field := settings.Field(i); field.CanSet() && field.IsZero() && field.Kind() != reflect.Bool {
			field.Set(reflect.ValueOf(usual).Field(i))
		}
	}
	return link
}

// byName places problems by their link's name, since nobody has seen the file's lines.
func byName(problems config.Problems, links []config.Link) (err error) {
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
