//go:build !linux

package atomicfile

import (
	"errors"
	"io/fs"
	"os"
)

func openAnonymous(string, fs.FileMode) (*os.File, error) { return nil, errors.ErrUnsupported }

func linkAnonymous(*os.File, string) error { return errors.ErrUnsupported }
