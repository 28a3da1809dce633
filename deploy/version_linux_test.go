package deploy_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// checkout is a new repository that holds the version script.
type checkout struct {
	t   *testing.T
	dir string
}

func newCheckout(t *testing.T) checkout {
	c := checkout{t, t.TempDir()}
	run(t, "install", "-D", "package/version.sh", filepath.Join(c.dir, "deploy/package/version.sh"))
	c.sh("git init -q; git config user.name test; git config user.email test@example.com; echo >file; git add .; git commit -qm first")
	return c
}

func (c checkout) sh(script string) string {
	c.t.Helper()
	return strings.TrimSpace(run(c.t, "env", "-i", "-C", c.dir, "PATH="+os.Getenv("PATH"), "sh", "-ec", script))
}

func TestEachBuildsPackageSortsAboveTheLast(t *testing.T) {
	t.Parallel()
	const commit = "echo >>file; git commit -qam next"
	c, last := newCheckout(t), "0"
	for _, step := range []string{
		"true", commit, "git tag v1.0.0-rc1", commit, "git tag v1.0.0", "echo >>file", commit,
		"for i in $(seq 9); do " + commit + "; done", "git tag v1.0.1",
	} {
		version := c.sh(step + "; deploy/package/version.sh")
		if tag, tagged := strings.CutPrefix(step, "git tag "); tagged && version != tag {
			t.Errorf("at the tag %s the version is %s", tag, version)
		}
		// nfpm drops the v, and writes a pre-release after a tilde.
		packaged := strings.Replace(strings.TrimPrefix(version, "v"), "-", "~", 1)
		run(t, "dpkg", "--compare-versions", packaged, "gt", last)
		last = packaged
	}
}

func TestTheImageHasItsVersionWithoutBuildKitsVariables(t *testing.T) {
	t.Parallel()
	c, dockerfile := newCheckout(t), strings.ReplaceAll(read(t, "Dockerfile"), "\\\n", "")
	if platform := c.sh("echo " + regexp.MustCompile(`--platform=(\S+)`).FindStringSubmatch(dockerfile)[1]); platform != "linux" {
		t.Errorf("the older builder gets the platform %q", platform)
	}
	build := `go() { echo "$@"; }; ` + regexp.MustCompile(`(?m)^RUN (.* go build .*)`).FindStringSubmatch(dockerfile)[1]
	for _, step := range [][2]string{{"git tag v1.2.3", "v1.2.3"}, {"export VERSION=v2.0.0", "v2.0.0"}, {"rm -rf .git", "dev"}} {
		if got := c.sh(step[0] + "; " + build); !strings.Contains(got, "build.version="+step[1]+" ") {
			t.Errorf("after %s: go %s", step[0], got)
		}
	}
	for _, ignored := range regexp.MustCompile(`(?m)^[^#\n].*`).FindAllString(read(t, "../.dockerignore"), -1) {
		if ignored == ".git" || run(t, "git", "-C", "..", "ls-files", ignored) != "" {
			t.Errorf("without %s, the image would not have the checkout's version", ignored)
		}
	}
}
