//go:build !linux

package raftnode

import (
	"errors"
	"os"
)

func allocateBlocks(*os.File, int64) error { return errors.ErrUnsupported }
