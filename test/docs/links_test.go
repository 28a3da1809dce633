// Package docs checks the manual's pages, without a broker.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

var (
	codeBlock   = regexp.MustCompile("(?s)```.*?```")
	codeSpan    = regexp.MustCompile("`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^)]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	sourcePath  = regexp.MustCompile("`((?:cmd|internal|bridge|test|deploy)/[\\w./-]*)`")
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func prose(t *testing.T, page string) string {
	t.Helper()
	return codeBlock.ReplaceAllString(read(t, page), "")
}

func pages(t *testing.T) []string {
	t.Helper()
	top, _ := filepath.Glob(root + "/*.md") // only a malformed pattern is an error
	manual, _ := filepath.Glob(root + "/docs/*.md")
	if len(top) == 0 || len(manual) == 0 {
		t.Fatalf("found only the pages %v and %v", top, manual)
	}
	return slices.Concat(top, manual)
}

// anchors returns the fragments that GitHub gives to a page's headings.
func anchors(t *testing.T, page string) (all []string) {
	t.Helper()
	for _, found := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		all = append(all, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-"))
	}
	return all
}

func TestEveryRelativeLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, page := range pages(t) {
		for _, found := range link.FindAllStringSubmatch(codeSpan.ReplaceAllString(prose(t, page), ""), -1) {
			if strings.Contains(found[1], "://") {
				continue
			}
			file, anchor, _ := strings.Cut(found[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, found[1], err)
			} else if anchor != "" && !slices.Contains(anchors(t, target), anchor) {
				t.Errorf("%s links to %s, but there is no such heading", page, found[1])
			}
		}
	}
}

func TestEverySourcePathThatAPageNamesExists(t *testing.T) {
	for _, page := range pages(t) {
		for _, found := range sourcePath.FindAllStringSubmatch(prose(t, page), -1) {
			if _, err := os.Stat(filepath.Join(root, found[1])); err != nil {
				t.Errorf("%s names %s: %v", page, found[1], err)
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	readme := read(t, root+"/README.md")
	for _, page := range pages(t) {
		if path := strings.TrimPrefix(page, root+"/"); path != "README.md" && !strings.Contains(readme, "]("+path+")") {
			t.Errorf("README.md has no link to %s", path)
		}
	}
}
