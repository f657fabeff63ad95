package watcher

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/data/table"
)

// A writerState says whether any process has a file open for writing.
type writerState int

const (
	writerUnknown writerState = iota // the operating system cannot tell, as on NFS
	writerPresent
	writerAbsent
)

// unterminatedDelayFactor multiplies the settle time of a text file that lacks a final line ending
// when its writerState is unknown. At the default of 2s, it exceeds Linux's 30s write-back delay for NFS.
const unterminatedDelayFactor = 60

var errOpenForWriting = errors.New("a process has the file open for writing")

// getSettleTime returns how long the file at path must be unchanged to count as complete.
// It returns errOpenForWriting if no time is long enough.
func (in *inbox) getSettleTime(path string) (time.Duration, error) {
	switch state := in.probeWriter(path); {
	case state == writerPresent:
		return 0, errOpenForWriting
	case state == writerUnknown && !detectsTruncation(path) && lacksFinalLineEnding(path):
		return in.settleTime * unterminatedDelayFactor, nil
	}
	return in.settleTime, nil
}

// detectsTruncation reports whether the file has a binary format, whose reader rejects an incomplete file.
func detectsTruncation(path string) bool {
	return table.GetFormatForName(path) == table.XLSX || strings.EqualFold(filepath.Ext(path), ".gz")
}

// lacksFinalLineEnding is true of an empty file, and false of an unreadable one, whose run reports the error.
func lacksFinalLineEnding(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return false
	}
	tail := make([]byte, min(info.Size(), 2))
	if _, err := file.ReadAt(tail, info.Size()-int64(len(tail))); err != nil {
		return false
	}
	tail = bytes.TrimSuffix(tail, []byte{0}) // UTF-16LE
	return !bytes.HasSuffix(tail, []byte("\n")) && !bytes.HasSuffix(tail, []byte("\r"))
}
