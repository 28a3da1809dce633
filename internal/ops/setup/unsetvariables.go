package setup

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
)

// placeholder stands for a variable that is not set. The loader skips a value that has an unset variable,
// which could hide a user. With the placeholder it reads the value, or refuses it.
const placeholder = "unset-variable-"

var withoutDefault = regexp.MustCompile(`\$\{([A-Za-z_]\w*)\}`)

// file is a configuration file that can be read as any site sees it, without that site's secrets.
type file struct {
	path  string
	data  []byte
	unset map[string]bool // the variables that get a placeholder
}

// readFile leaves unset the variables that cannot have a placeholder, such as whole URIs, if only other clusters use them.
func readFile(path, cluster string) (*file, error) {
	if _, err := config.Load(path, config.Options{WithoutSecrets: true}); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	variables := map[string]bool{}
	for _, reference := range withoutDefault.FindAllSubmatch(data, -1) {
		if _, set := os.LookupEnv(string(reference[1])); !set {
			variables[string(reference[1])] = true
		}
	}
	f := &file{path, data, variables}
	if _, err := f.parseAs(""); err == nil {
		return f, nil
	}
	concerns := func(p config.Problem) bool {
		return !strings.HasPrefix(p.Key, "clusters.") || strings.HasPrefix(p.Key, "clusters."+cluster+".")
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		_, err := (&file{path, data, map[string]bool{name: true}}).parseAs("")
		if problems, refused := errors.AsType[config.Problems](err); refused && slices.ContainsFunc(problems, concerns) {
			return nil, fault.With(fmt.Errorf("the variable %s is not set, and may decide what the broker needs", name), setVariableRemedy)
		} else if refused {
			delete(variables, name)
		}
	}
	return f, nil
}

// parseAs returns the file as a site sees it.
func (f *file) parseAs(site string) (*config.Config, error) {
	return config.Parse(f.path, f.data, config.Options{Site: site, WithoutSecrets: true, LookupEnv: func(name string) (string, bool) {
		if f.unset[name] {
			return placeholder + name, true
		}
		return os.LookupEnv(name)
	}})
}

const setVariableRemedy = "Set it for this command. A password in it is not used, so any will do."

// hasUnsetVariable reports whether text has a variable that is not set.
func hasUnsetVariable(text string) bool { return strings.Contains(text, placeholder) }

func unsetVariableError(what string) error {
	return fault.With(fmt.Errorf("a variable that is not set hides %s", what), setVariableRemedy)
}
