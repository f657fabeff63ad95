package cli

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestInterruptWritesCarriageReturnFirst(t *testing.T) {
	ptyMaster, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Skip("no pseudo-terminals:", err)
	}
	defer ptyMaster.Close()
	if err := unix.IoctlSetPointerInt(int(ptyMaster.Fd()), unix.TIOCSPTLCK, 0); err != nil {
		t.Fatal(err)
	}
	ptyNumber, err := unix.IoctlGetInt(int(ptyMaster.Fd()), unix.TIOCGPTN)
	if err != nil {
		t.Fatal(err)
	}
	stderr, err := os.OpenFile(fmt.Sprint("/dev/pts/", ptyNumber), os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()

	ctx, stop := withInterrupt(t.Context(), stderr)
	defer stop()
	if err := unix.Kill(os.Getpid(), unix.SIGINT); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
	fmt.Fprint(stderr, "interrupted")
	firstByte := make([]byte, 1)
	if _, err := ptyMaster.Read(firstByte); err != nil || firstByte[0] != '\r' {
		t.Errorf("first byte on the terminal: got %q, %v; expected a carriage return", firstByte, err)
	}
}
