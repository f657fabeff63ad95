//go:build !linux && !windows

package watcher

// probeWriter has no implementation on this operating system.
func probeWriter(string) writerState { return writerUnknown }
