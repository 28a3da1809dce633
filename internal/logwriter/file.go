package logwriter

import (
	"os"
	"sync/atomic"
	"syscall"
)

// File appends to a path, and can open it again after the file has been rotated.
type File struct {
	path string
	file atomic.Pointer[os.File]
}

// OpenFile opens a file for appending, and creates it if it is missing.
func OpenFile(path string) (*File, error) {
	f := &File{path: path}
	return f, f.Reopen()
}

// Reopen switches to the file that now has the path. If it fails, lines still go to the old file.
func (f *File) Reopen() error {
	// Without O_NONBLOCK, a named pipe that has no reader would hold the caller for ever.
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640) //nolint:gosec // a log shipper reads it as the group
	if err != nil {
		return err
	}
	if old := f.file.Swap(file); old != nil {
		return old.Close()
	}
	return nil
}

// Write goes on in the new file if Reopen closes the old one under it.
func (f *File) Write(text []byte) (written int, err error) {
	for {
		file := f.file.Load()
		n, err := file.Write(text[written:])
		if written += n; err == nil || f.file.Load() == file {
			return written, err
		}
	}
}
