package raftnode

// A node needs free space before it can reclaim any: to replay its log, take a snapshot and compact. The
// reserve file preallocates that space.

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/sluice/sluice/internal/protocol/backoff"
)

const (
	// maxReserveBytes covers a flush of the state's memtables.
	maxReserveBytes      = 64 << 20
	reserveCheckInterval = time.Second
)

func getReservePath(dir string) string { return filepath.Join(dir, "raft", "reserve") }

func computeReserveBytes(totalBytes uint64) uint64 { return min(maxReserveBytes, totalBytes/8) }

func getAllocatedReserveBytes(dir string) uint64 {
	info, err := os.Stat(getReservePath(dir))
	if err != nil {
		return 0
	}
	return uint64(info.Size())
}

// ReleaseReserve deletes the reserve file of the data directory dir if the disk's free space is less than
// the file's size. A running node recreates it once there is space.
func ReleaseReserve(dir string) error {
	if freeBytes, _ := getDiskSpace(dir); freeBytes < getAllocatedReserveBytes(dir) {
		return os.Remove(getReservePath(dir))
	}
	return nil
}

// getUsableSpace returns the bytes available for new data. It excludes twice the reserve size: once for the
// file, allocated or not, and once for future flushes.
func (n *Node) getUsableSpace() (usableBytes, totalBytes uint64) {
	freeBytes, totalBytes := getDiskSpace(n.config.Dir)
	if !n.config.ReserveDisk {
		return freeBytes, totalBytes
	}
	availableBytes := freeBytes + getAllocatedReserveBytes(n.config.Dir)
	return availableBytes - min(availableBytes, 2*computeReserveBytes(totalBytes)), totalBytes
}

// maintainReserve creates the reserve file whenever it is missing and fits.
func (n *Node) maintainReserve() {
	for delay := time.Duration(0); backoff.Sleep(n.ctx, delay); delay = reserveCheckInterval {
		usableBytes, totalBytes := n.getUsableSpace()
		if size := computeReserveBytes(totalBytes); usableBytes > 0 && getAllocatedReserveBytes(n.config.Dir) < size {
			if err := createReserve(getReservePath(n.config.Dir), int64(size)); err != nil {
				n.logger.Debug("cannot create the reserve file", "error", err)
			}
		}
	}
}

func createReserve(path string, size int64) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err = allocateBlocks(file, size); errors.Is(err, errors.ErrUnsupported) {
		zeros := make([]byte, copyBufferBytes)
		for err = nil; size > 0 && err == nil; size -= copyBufferBytes {
			_, err = file.Write(zeros[:min(size, copyBufferBytes)])
		}
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
