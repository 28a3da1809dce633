package filter

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/message"
)

// The test runs itself again, in a process that can give up its root directory.
func TestTimeZonesWorkInAnEmptyRoot(t *testing.T) {
	const variable = "WANBRIDGE_TEST_ROOT"
	root := os.Getenv(variable)
	if root == "" {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), variable+"="+t.TempDir())
		if uid := os.Getuid(); uid != 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER, UidMappings: []syscall.SysProcIDMap{{HostID: uid, Size: 1}}}
		}
		if output, err := cmd.CombinedOutput(); cmd.Process == nil {
			t.Skipf("this needs root or user namespaces: %v", err)
		} else if err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}

	if err := syscall.Chroot(root); err != nil {
		t.Fatal(err)
	}
	f, err := Compile(`properties.timestamp.In(timezone("Europe/Berlin")).Hour() == 14`)
	if err != nil {
		t.Fatal(err)
	}
	if match, err := f.Match("", "", message.Publishing{Timestamp: time.Date(2025, time.July, 1, 12, 0, 0, 0, time.UTC)}); !match {
		t.Errorf("noon UTC is not 14:00 in Berlin: %v", err)
	}
}
