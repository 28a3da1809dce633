package dial

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/limit"
)

// Credentials returns a login as its files hold it now. A token takes the password's place.
func Credentials(login config.Login) (username string, password config.Secret, err error) {
	username, password = login.Username, login.Password
	if login.UsernameFile != "" {
		if username, err = readLine("username", login.UsernameFile); err != nil {
			return "", config.Secret{}, err
		}
	}
	if file := cmp.Or(login.TokenFile, login.PasswordFile); file != "" {
		secret, err := readLine("secret", file)
		if err != nil {
			return "", config.Secret{}, err
		}
		password = config.NewSecret(secret)
	}
	return username, password, nil
}

// readLine drops the line ending that editors and echo add. Spaces may be part of a password.
func readLine(what, file string) (string, error) {
	content, err := readFile(what, file)
	if err != nil {
		return "", err
	}
	line := strings.TrimRight(string(content), "\r\n")
	if line == "" {
		return "", fault.With(fmt.Errorf("the %s file %s is empty", what, file), "Write the "+what+" into the file.")
	}
	return line, nil
}

func readFile(what, file string) ([]byte, error) {
	content, err := limit.ReadFile(file, limit.CredentialFile)
	if err != nil {
		return nil, fault.With(fmt.Errorf("read the %s file: %w", what, err),
			"Check that the path is right, that the file exists and that the sidecar's user may read it.")
	}
	return content, nil
}
