package lease

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// resolveJobSettings returns overrides with all defaults filled in, so that a later change of defaults does not affect the job.
func resolveJobSettings(q *Queue, overrides *pb.JobSettings) *pb.JobSettings {
	defaults := &pb.JobSettings{
		Priority:   pb.Priority_PRIORITY_NORMAL,
		Attempts:   proto.Int32(3),
		Backoff:    durationpb.New(time.Second),
		MaxBackoff: durationpb.New(10 * time.Minute),
		Track:      pb.Track_TRACK_RESULTS,
		BlockSize:  proto.Int32(500),
	}
	return mergeSettings(mergeSettings(defaults, q.Settings.Defaults), overrides)
}

// mergeSettings returns a copy of base with the fields that patch sets replaced, and maps
// merged by key. Unlike with proto.Merge, a zero duration replaces a nonzero one.
func mergeSettings[M proto.Message](base, patch M) M {
	merged := base.ProtoReflect().New()
	for _, source := range []M{base, patch} {
		for field, value := range source.ProtoReflect().Range {
			if !field.IsMap() {
				merged.Set(field, value)
				continue
			}
			for mapKey, mapValue := range value.Map().Range {
				merged.Mutable(field).Map().Set(mapKey, mapValue)
			}
		}
	}
	return merged.Interface().(M)
}

// updateJobSettings applies patch. It replaces j.Settings instead of modifying it, so a reader may retain the old value.
func (m *Machine) updateJobSettings(j *Job, patch *pb.JobSettings) {
	m.markJobChanged(j)
	wasThrottled, oldRate := j.isThrottled(), j.Settings.Rate
	j.Settings, j.isSpecDirty = mergeSettings(j.Settings, patch), true
	if _, hasRetention := j.getRecordRetention(); !hasRetention {
		// Done rows will now lose their timestamps, and old checkpoints would make them expire early.
		j.RetentionCheckpoints = nil
	}
	if !j.IsOpen() {
		return
	}
	if !proto.Equal(oldRate, j.Settings.Rate) {
		j.NextStartAt = m.clampNextStart(j.NextStartAt, j.Settings.Rate)
	}
	if j.isThrottled() && !wasThrottled {
		j.resetAdmission()
	}
	if patch != nil && patch.Canary != nil {
		j.startCanary()
	}
	if patch.GetWindows() != nil || patch.GetRate() != nil || patch.GetMaxActive() != nil {
		// The records that agents have prefetched were granted under the old limits.
		m.events.HaltedJobs = append(m.events.HaltedJobs, j.Id)
	}
	m.updateJobState(j)
}

func (j *Job) isTrackNone() bool { return j.Settings.Track == pb.Track_TRACK_NONE }

func toNanos(duration *durationpb.Duration) int64 { return int64(duration.AsDuration()) }

// MeasureArgs estimates the bytes that a job's arguments add to a message.
func MeasureArgs(args map[string]string) (totalBytes int) {
	const overheadBytes = 8
	for name, value := range args {
		totalBytes += len(name) + len(value) + overheadBytes
	}
	return totalBytes
}
