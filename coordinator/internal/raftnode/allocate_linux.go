package raftnode

import (
	"os"

	"golang.org/x/sys/unix"
)

func allocateBlocks(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), 0, 0, size)
}
