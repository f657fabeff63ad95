//go:build !linux

package cli

import "errors"

// runAsInit is needed only on Linux, where a container's first process is PID 1.
func runAsInit([]string) (exitStatus int, err error) { return 0, errors.ErrUnsupported }
