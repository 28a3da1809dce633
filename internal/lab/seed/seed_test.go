package seed_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"pgregory.net/rapid"

	_ "github.com/wanbridge/wanbridge/internal/lab/seed"
)

const seedPackage = "github.com/wanbridge/wanbridge/internal/lab/seed"

// unseedable matches, by package, the names whose values differ from run to run.
var unseedable = map[string]*regexp.Regexp{
	"crypto/rand":   regexp.MustCompile(`^(Read|Int|Prime)`), // Text is for unique names
	"math/rand":     regexp.MustCompile(`^(Int|Uint|Float|Exp|Norm|Perm|Shuffle|Read)`),
	"math/rand/v2":  regexp.MustCompile(`^(Int|Uint|Float|Exp|Norm|Perm|Shuffle|N$)`),
	"testing/quick": regexp.MustCompile(`^Check`),
}

// unseeded lists the places where the tests in a source tree use randomness that has no seed.
func unseeded(tree fs.FS) (places []string, err error) {
	imports := map[string][]string{} // of the tests in each directory
	err = fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			imports[path.Dir(name)] = append(imports[path.Dir(name)], imported)
			for _, used := range unseedableUses(file, spec, imported) {
				places = append(places, fmt.Sprintf("%s: %s has no seed; use seed.Noise", name, used))
			}
		}
		return nil
	})
	for dir, imported := range imports {
		if slices.Contains(imported, "pgregory.net/rapid") && !slices.Contains(imported, seedPackage) {
			places = append(places, fmt.Sprintf("%s: the property tests have no seed; add a seed_test.go with import _ %q", dir, seedPackage))
		}
	}
	slices.Sort(places)
	return places, err
}

func unseedableUses(file *ast.File, spec *ast.ImportSpec, imported string) (uses []string) {
	names, local := unseedable[imported], path.Base(strings.TrimSuffix(imported, "/v2"))
	if names == nil {
		return nil
	}
	if spec.Name != nil {
		local = spec.Name.Name
	}
	for node := range ast.Preorder(file) {
		if use, ok := node.(*ast.SelectorExpr); ok && fmt.Sprint(use.X) == local && names.MatchString(use.Sel.Name) {
			uses = append(uses, local+"."+use.Sel.Name)
		}
	}
	return uses
}

func TestEveryTestIsSeeded(t *testing.T) {
	places, err := unseeded(os.DirFS("../../.."))
	if err != nil || len(places) > 0 {
		t.Errorf("%s\n%v", strings.Join(places, "\n"), err)
	}
}

func TestUnseededTestsAreFound(t *testing.T) {
	tree := fstest.MapFS{}
	for name, text := range map[string]string{
		"a/a_test.go":    `import "pgregory.net/rapid"`,
		"b/b_test.go":    `import "crypto/rand"; var name, noise = rand.Text(), rand.Reader`,
		"c/c_test.go":    `import dice "math/rand/v2"; var seeded, not = dice.New(dice.NewPCG(1, 2)), dice.N(6)`,
		"d/d_test.go":    `import "pgregory.net/rapid"`,
		"d/seed_test.go": `import _ "` + seedPackage + `"`,
	} {
		tree[name] = &fstest.MapFile{Data: []byte("package p; " + text)}
	}
	places, err := unseeded(tree)
	want := []string{"a: the property tests", "b/b_test.go: rand.Reader", "c/c_test.go: dice.N "}
	if err != nil || !slices.EqualFunc(places, want, strings.HasPrefix) {
		t.Errorf("found %q (%v), want %q", places, err, want)
	}
}

func TestPropertiesMeetTheSameCasesUnlessASearchIsAskedFor(t *testing.T) {
	cases := func() (drawn []uint64) {
		rapid.Check(t, func(t *rapid.T) { drawn = append(drawn, rapid.Uint64().Draw(t, "n")) })
		return drawn
	}
	if same, searching := slices.Equal(cases(), cases()), os.Getenv("RAPID_SEED") == "0"; same == searching {
		t.Errorf("two checks met the same cases: %v; searching: %v", same, searching)
	}
}
