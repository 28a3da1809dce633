//go:build upgrade

package test

import (
	"fmt"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

var publicPackages = []string{"./bridge", "./bridge/config", "./loopguard", "./qos"}

// loadAPI returns the public packages of a source tree, as they would be with the overlay's files in it.
func loadAPI(t *testing.T, root string, overlay map[string][]byte) *apidiff.Module {
	t.Helper()
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes, Dir: root, Overlay: overlay}, publicPackages...)
	lab.Must(t, err)
	if packages.PrintErrors(loaded) > 0 || len(loaded) != len(publicPackages) {
		t.Fatalf("could not load %v in %s", publicPackages, root)
	}
	var public []*types.Package
	for _, p := range loaded {
		public = append(public, p.Types)
	}
	return &apidiff.Module{Path: "github.com/wanbridge/wanbridge", Packages: public}
}

// incompatibleChanges lists what would stop a program written for before from compiling with after.
func incompatibleChanges(before, after *apidiff.Module) (changes []string) {
	for _, change := range apidiff.ModuleChanges(before, after).Changes {
		if !change.Compatible {
			changes = append(changes, change.Message)
		}
	}
	slices.Sort(changes)
	return changes
}

func TestUpgradeKeepsTheGoAPI(t *testing.T) {
	t.Parallel()
	for _, change := range incompatibleChanges(loadAPI(t, sidecar.ReleasedSource(t), nil), loadAPI(t, "..", nil)) {
		t.Error(change)
	}
}

func TestUpgradeCheckOfTheGoAPISeesBreaksInEachPackage(t *testing.T) {
	t.Parallel()
	root := sidecar.ReleasedSource(t)
	releaseWith := func(declarations string) *apidiff.Module {
		overlay := map[string][]byte{}
		for _, dir := range publicPackages {
			overlay[filepath.Join(root, dir, "extra.go")] = fmt.Appendf(nil, "package %s; %s", filepath.Base(dir), declarations)
		}
		return loadAPI(t, root, overlay)
	}
	changes := incompatibleChanges(
		releaseWith("func Gone() {}; func Resigned(int) {}; type Extra struct{ Retyped int }"),
		releaseWith("func Fresh() {}; func Resigned(int, int) {}; type Extra struct{ Retyped int64; Grown bool }"))

	report := strings.Join(changes, "\n")
	for _, dir := range publicPackages {
		wantText(t, report, dir+".Gone: removed", dir+".Resigned: changed", dir+".Extra.Retyped: changed")
	}
	if len(changes) != 3*len(publicPackages) {
		t.Errorf("additions were taken for breaks:\n%s", report)
	}
}
