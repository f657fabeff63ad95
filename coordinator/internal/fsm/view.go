package fsm

import (
	"github.com/sluice/sluice/coordinator/internal/fsm/catalog"
	"github.com/sluice/sluice/coordinator/internal/fsm/fsmpb"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A View is the read-only state between two batches of entries.
type View struct {
	*lease.State
	Catalog catalog.Reader
	// Clock is the cluster clock.
	Clock int64
	// CommandVersion is the version that every member is known to support.
	CommandVersion uint32

	sessions *sessionTable
}

// Read calls read with a view. It blocks Apply until read returns, so read must do
// bounded work, must not block, and must copy any value that it retains.
func (f *FSM) Read(read func(View)) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	read(View{&f.leases.State, f.catalog.Reader, f.meta.Clock, f.meta.CommandVersion, f.sessions})
}

// GetStoredReply returns the reply that the session of call has stored for it, or nil.
func (v View) GetStoredReply(call *pb.Call) *fsmpb.Reply { return v.sessions.getStoredReply(call) }

// A Reader has the contract of FSM.Read. Components that must not apply entries are given one.
type Reader func(read func(View))

// Read calls read with a view.
func (r Reader) Read(read func(View)) { r(read) }

// TryRead is Read for a function that can fail.
func (r Reader) TryRead(read func(View) error) (err error) {
	r(func(v View) { err = read(v) })
	return err
}

// ReadJob is TryRead for one job. It fails if the job does not exist.
func (r Reader) ReadJob(id uint64, read func(View, *lease.Job) error) error {
	return r.TryRead(func(v View) error {
		job, err := v.GetJob(id)
		if err != nil {
			return err
		}
		return read(v, job)
	})
}
