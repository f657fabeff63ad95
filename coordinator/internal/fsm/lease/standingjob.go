package lease

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/coordinator/internal/fsm/cause"
	"github.com/sluice/sluice/coordinator/internal/fsm/lease/leasepb"
	"github.com/sluice/sluice/internal/protocol/chunk"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// defaultStandingRetention is how long a standing job retains done records if its queue sets no retention.
const defaultStandingRetention = 7 * 24 * time.Hour

// A newRecord is a record for a standing job. partitionKey is empty unless the queue is partitioned.
type newRecord struct {
	text         []byte
	partitionKey string
}

// addRecords adds records to a queue's standing job. With c.Independently it
// reports each rejected record in the reply, and otherwise it rejects the command.
func (m *Machine) addRecords(c *leasepb.Add, reply *leasepb.Reply) error {
	if err := m.checkQueueLimit(c.Queue); err != nil {
		return err
	}
	if len(c.Records) > 0 {
		if err := checkKeyFormula(m.queues[c.Queue], c.Queue, getComputedKey(c.Keys, 0)); err != nil {
			return err
		}
	}
	var accepted []newRecord
	reserved := new(reservations)
	for i, record := range c.Records {
		err := m.reserveUniqueValue(m.queues[c.Queue], record, reserved)
		if err == nil {
			accepted = append(accepted, newRecord{record, getComputedKey(c.Keys, i).GetKey()})
			continue
		}
		if !c.Independently {
			return err
		}
		if reply.Refused == nil {
			reply.Refused = map[int32]*pb.Error{}
		}
		reply.Refused[int32(i)] = cause.ToProto(err, m.version)
	}
	if len(accepted) > 0 {
		reply.Job, reply.Row = m.appendToStandingJob(c.Queue, accepted, c.Delay)
	}
	return nil
}

// appendToStandingJob stores records that have passed checkQueueLimit and reserveUniqueValue.
func (m *Machine) appendToStandingJob(queue string, records []newRecord, delayNanos int64) (jobID uint64, firstRow int64) {
	q := m.getOrCreateQueue(queue)
	if q.StandingJob == 0 {
		settings := resolveJobSettings(q, nil)
		if settings.Retain == nil {
			settings.Retain = durationpb.New(defaultStandingRetention)
		}
		q.StandingJob = m.createJob(q, &leasepb.JobSpec{Settings: settings, Standing: true}, Running).Id
		q.Provisional = false
	}
	j := m.jobs[q.StandingJob]
	m.markJobChanged(j)
	firstRow = j.Counts.Total + 1
	var builder, keyBuilder chunk.Builder
	for i, record := range records {
		builder.Add(record.text, 0)
		if j.IsPartitioned {
			keyBuilder.Add([]byte(record.partitionKey), 0)
		}
		if builder.IsFull(q.getTargetChunkBytes()) || i == len(records)-1 {
			m.storeRecordChunk(j, builder.FinishUncompressed())
			if j.IsPartitioned {
				m.storePartitionKeys(j, keyBuilder.FinishUncompressed())
			}
		}
	}
	m.indexNewRecords(j, firstRow)
	for row := firstRow; delayNanos > 0 && row <= j.Counts.Total; row++ {
		r := m.trackRow(j, row)
		m.delayRow(r, leasepb.Timer_TIMER_DELAY, delayNanos)
		m.writeRow(r)
	}
	m.updateJobState(j)
	return j.Id, firstRow
}
