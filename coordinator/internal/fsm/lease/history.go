package lease

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/sluice/sluice/coordinator/internal/fsm/codec"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxHistoryAttempts is the number of most recent attempts that a record's history retains.
const maxHistoryAttempts = 100

// GetHistory returns the retained attempts of a record, oldest first.
func (s *State) GetHistory(j *Job, row int64) (attempts []*pb.Attempt) {
	s.scanPrefix(j.encodeHistoryPrefix(row), func(_ key, value []byte) bool {
		attempts = append(attempts, codec.Decode(value, new(pb.Attempt)))
		return true
	})
	return attempts
}

// appendHistory adds an attempt to the history of r, if it failed or the job tracks all attempts.
func (m *Machine) appendHistory(l *leasepb.Lease, r trackedRow, o *leasepb.Outcome) {
	if o.Error == "" && r.job.Settings.Track != pb.Track_TRACK_HISTORY {
		return
	}
	prefix := r.job.encodeHistoryPrefix(r.rowNumber)
	m.writeMessage(prefix.withNumber(r.HistoryCount), &pb.Attempt{
		Agent: l.Holder, Time: timestamppb.New(time.Unix(0, m.now.Wall)),
		Fence: l.Fence, ExitStatus: o.ExitStatus, Error: o.Error,
	})
	if r.HistoryCount >= maxHistoryAttempts {
		m.kv.Delete(prefix.withNumber(r.HistoryCount - maxHistoryAttempts))
	}
	r.HistoryCount++
}

func (m *Machine) deleteHistory(r trackedRow) {
	for i := max(0, r.HistoryCount-maxHistoryAttempts); i < r.HistoryCount; i++ {
		m.kv.Delete(r.job.encodeHistoryPrefix(r.rowNumber).withNumber(i))
	}
}
