package docs

import (
	"regexp"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

var (
	recipe   = regexp.MustCompile("(?s)```yaml\n(.*?)```(.*?)\n## ")
	siteFlag = regexp.MustCompile("`--site (\\w+)`")
)

// The sites of a recipe are those that its text tells the reader to run a sidecar at.
func TestEveryRecipeLoadsAtItsSitesWithoutAWarning(t *testing.T) {
	recipes := recipe.FindAllStringSubmatch(read(t, root+"/docs/recipes.md"), -1)
	if len(recipes) < 3 {
		t.Fatalf("found %d recipes, want at least 3", len(recipes))
	}
	for _, found := range recipes {
		file, text := found[1], found[2]
		load := func(site string) *config.Config {
			cfg, err := config.Parse("wanbridge.yaml", []byte(file), config.Options{
				Site: site, LookupEnv: func(string) (string, bool) { return "value", true },
			})
			if err != nil {
				t.Fatalf("at the site %q: %v\n%s", site, err, file)
			}
			if len(cfg.Warnings) > 0 {
				t.Errorf("at the site %q: %v\n%s", site, cfg.Warnings, file)
			}
			return cfg
		}
		var running int
		for _, flag := range siteFlag.FindAllStringSubmatch(text, -1) {
			running += len(load(flag[1]).Runs())
		}
		if all := len(load("").Links); running != all {
			t.Errorf("the sites that the recipe names run %d of its %d links:\n%s", running, all, file)
		}
	}
}
