package raftnode

import (
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// raftLogger forwards Raft's messages at the debug level. Raft reports an error several times a second
// while a peer is down, and the node itself logs each significant event once.
type raftLogger struct {
	hclog.Logger
	destination *slog.Logger
}

func newRaftLogger(destination *slog.Logger) raftLogger {
	return raftLogger{hclog.NewNullLogger(), destination.With("from", "raft")}
}

func (l raftLogger) Info(message string, args ...any)  { l.destination.Debug(message, args...) }
func (l raftLogger) Warn(message string, args ...any)  { l.destination.Debug(message, args...) }
func (l raftLogger) Error(message string, args ...any) { l.destination.Debug(message, args...) }
