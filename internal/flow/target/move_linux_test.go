package target

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// If the destination appeared before the source was removed, a crash in between
// would deliver the file again once a consumer had deleted the first copy.
func TestRenameFallbackPublishesAndRemovesSourceAtomically(t *testing.T) {
	source, destination := filepath.Join(t.TempDir(), "staged"), filepath.Join(t.TempDir(), "output")
	inotify, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		t.Skipf("inotify is unavailable: %v", err)
	}
	defer unix.Close(inotify)
	_, err = unix.InotifyAddWatch(inotify, filepath.Dir(destination), unix.IN_CREATE|unix.IN_MOVED_TO)
	if err := errors.Join(err, os.WriteFile(source, nil, 0o666), renameUnderLock(source, destination)); err != nil {
		t.Fatal(err)
	}
	buffer := make([]byte, 4096)
	size, err := unix.Read(inotify, buffer)
	if err != nil {
		t.Fatal(err)
	}
	var outputMask uint32
	for events := buffer[:size]; len(events) > 0; {
		mask, end := binary.NativeEndian.Uint32(events[4:]), unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(events[12:])
		if strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00") == "output" {
			outputMask |= mask
		}
		events = events[end:]
	}
	if outputMask != unix.IN_MOVED_TO {
		t.Errorf("got inotify mask %#x for the destination, expected IN_MOVED_TO (%#x)", outputMask, unix.IN_MOVED_TO)
	}
}
