//go:build !linux && !darwin && !windows

package target

// renameNoReplace fails with fs.ErrExist if to exists.
func renameNoReplace(from, to string) error { return renameUnderLock(from, to) }
