package lab

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const (
	// VersionVariable names the environment variable that picks the version of RabbitMQ.
	VersionVariable = "WANBRIDGE_RABBITMQ"

	defaultVersion = "4.2.5"

	// The scripts that Linux packages put on PATH switch user and ignore the environment.
	packagedScripts = "/usr/lib/rabbitmq/bin"
)

// Install is a RabbitMQ on this machine.
type Install struct {
	Scripts string // holds rabbitmq-server and rabbitmqctl
	Erlang  string // holds erl and epmd
}

// InstallRabbitMQ makes sure that nodes can be started later with no network.
func InstallRabbitMQ(t T) {
	t.Helper()
	_, err := findRabbitMQ("")
	Must(t, err)
}

// findRabbitMQ finds or installs RabbitMQ. Any version will do unless one is asked for.
func findRabbitMQ(version string) (Install, error) {
	version = cmp.Or(version, os.Getenv(VersionVariable))
	cache, err := os.UserCacheDir()
	if err != nil {
		return Install{}, err
	}
	cache = filepath.Join(cache, "wanbridge")
	lock, err := lockDir(cache) // packages are tested in parallel, and must not all install at once
	if err != nil {
		return Install{}, err
	}
	defer lock.Close()

	wanted := cmp.Or(version, defaultVersion)
	prefix := filepath.Join(cache, "rabbitmq-"+wanted)
	cached := Install{Scripts: filepath.Join(prefix, "lib", "rabbitmq", "sbin"), Erlang: filepath.Join(prefix, "bin")}
	if cached.exists() {
		return cached, nil
	}
	if system := systemInstall(); version == "" && system.exists() {
		return system, nil
	}
	for _, conda := range []string{"micromamba", "mamba", "conda"} {
		if dirOf(conda) == "" {
			continue
		}
		err := runInstaller(conda, "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", "rabbitmq-server="+wanted)
		if err != nil {
			return Install{}, errors.Join(err, os.RemoveAll(prefix))
		}
		return cached, nil
	}
	if version != "" {
		return Install{}, fmt.Errorf("RabbitMQ %s comes from conda-forge: install micromamba or conda", version)
	}
	if dirOf("apt-get") != "" && os.Geteuid() == 0 {
		err := runInstaller("sh", "-c", "apt-get update -q && apt-get install -qy rabbitmq-server")
		return systemInstall(), err
	}
	return Install{}, errors.New("no RabbitMQ found: install micromamba or conda, with which the lab fetches its own, " +
		"or run `sudo apt-get install rabbitmq-server` or `brew install rabbitmq`")
}

func systemInstall() Install {
	packaged := Install{Scripts: packagedScripts, Erlang: dirOf("epmd")}
	if packaged.exists() {
		return packaged
	}
	return Install{Scripts: dirOf("rabbitmq-server"), Erlang: packaged.Erlang}
}

func (i Install) exists() bool {
	_, err := os.Stat(filepath.Join(i.Scripts, "rabbitmq-server"))
	return err == nil && i.Erlang != ""
}

// dirOf returns the directory on PATH that holds a program, or nothing.
func dirOf(program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		return ""
	}
	return filepath.Dir(path)
}

func runInstaller(name string, args ...string) error {
	cmd := exec.Command(name, args...)
	fmt.Fprintln(os.Stderr, "installing RabbitMQ:", cmd)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// lockDir creates a directory and locks it until the file is closed.
func lockDir(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	file, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
