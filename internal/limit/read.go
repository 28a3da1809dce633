// Package limit bounds what is taken in whole, so that a wrong file or pattern is refused before it takes the process's memory.
package limit

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// CredentialFile bounds a file of secrets or certificates. A system's whole bundle of authorities takes 220 KiB.
const CredentialFile = 4 << 20

// SizeError is the error for input that is longer than Max bytes.
type SizeError struct{ Max int }

func (e SizeError) Error() string { return fmt.Sprintf("it is larger than %d MiB", e.Max>>20) }

// ReadAll reads at most most bytes. It keeps them in pieces until the end, so that endless input takes no more than that.
func ReadAll(r io.Reader, most int) ([]byte, error) {
	const firstPiece, largestPiece = 4 << 10, 1 << 20
	var pieces [][]byte
	for total := 0; total <= most; {
		piece := make([]byte, min(firstPiece+total, largestPiece))
		n, err := io.ReadFull(r, piece)
		pieces, total = append(pieces, piece[:n]), total+n
		if err != nil && err != io.EOF && err != io.ErrUnexpectedEOF {
			return nil, err
		}
		if err != nil && total <= most {
			return bytes.Join(pieces, nil), nil
		}
	}
	return nil, SizeError{most}
}

// ReadFile is ReadAll for the file at path, which its errors name.
func ReadFile(path string, most int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := ReadAll(file, most)
	if err == (SizeError{most}) { //nolint:errorlint // ReadAll returns it bare
		err = &fs.PathError{Op: "read", Path: path, Err: err}
	}
	return data, err
}
