package sidecar

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// ReleasedCommit is the release that users upgrade from.
const ReleasedCommit = "54f0c1ed9fec0351f984dc28b6750da78239623d"

// ReleasedSource returns a directory with the files of ReleasedCommit. All checkouts share it, so
// it must not be changed.
func ReleasedSource(t lab.T) string {
	t.Helper()
	dir, err := Released.source()
	lab.Must(t, err)
	return dir
}

// source returns a directory with the files of a build's commit.
func (b Build) source() (dir string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(cache, "wanbridge", fmt.Sprintf("commit-%.12s", string(b)))
	if exists(dir) {
		return dir, nil
	}
	repository, err := checkout()
	if err != nil {
		return "", err
	}
	return dir, extract(repository, string(b), dir)
}

// extract writes the files of a commit to dir, which appears whole or not at all.
func extract(repository, commit, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "extracting-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	archive := filepath.Join(scratch, "release.tar")
	if output, err := exec.Command("git", "-C", repository, "archive", "--prefix=files/", "-o", archive, commit).CombinedOutput(); err != nil {
		return fmt.Errorf("take the commit %.7s from the git history of %s; in a shallow clone, run `git fetch --unshallow` first: %w\n%s",
			commit, repository, err, output)
	}
	if output, err := exec.Command("tar", "-xf", archive, "-C", scratch).CombinedOutput(); err != nil {
		return fmt.Errorf("unpack the commit %.7s: %w\n%s", commit, err, output)
	}
	if err := os.Rename(filepath.Join(scratch, "files"), dir); err != nil && !exists(dir) { // another process may have been first
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
