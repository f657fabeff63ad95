package client

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/protocol/rpc"
	"github.com/sluice/sluice/internal/protocol/window"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A SubmitOption configures a job. Unset settings are inherited from the queue's defaults.
type SubmitOption func(*submitOptions)

type submitOptions struct {
	beginRequest  pb.BeginUploadRequest
	commitRequest pb.CommitUploadRequest
}

// IdempotencyKey makes a later submission to the queue with the same key return the first job.
func IdempotencyKey(key string) SubmitOption {
	return func(s *submitOptions) { s.commitRequest.IdempotencyKey = key }
}

// ContentKey is like [IdempotencyKey], but deduplicates only while the first job is unfinished.
func ContentKey(key string) SubmitOption {
	return func(s *submitOptions) { s.commitRequest.ContentKey = key }
}

// Columns sets the column order for results that are exported as a table.
func Columns(names ...string) SubmitOption {
	return func(s *submitOptions) { s.commitRequest.Columns = names }
}

// SourceDatabase records the name of the database from which an upload's sources were read. Pass it to Upload.Commit.
// `sluice job results --table` uses it to distinguish a source table from a table of the same name in another database.
func SourceDatabase(name string) SubmitOption {
	return func(s *submitOptions) {
		for _, source := range s.commitRequest.Sources {
			source.Database = rpc.ToValidUTF8(name)
		}
	}
}

// Upsert updates the existing record when a submitted record has the same unique field.
func Upsert() SubmitOption { return func(s *submitOptions) { s.beginRequest.Upsert = true } }

// SkipBadRows stores a record that is too large or violates the schema as a failed record.
// By default such a record rejects the whole job.
func SkipBadRows() SubmitOption { return func(s *submitOptions) { s.beginRequest.SkipBadRows = true } }

// WithSettings merges settings into those of earlier options.
func WithSettings(settings *pb.JobSettings) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { proto.Merge(s, settings) })
}

func newSettingOption(applyOption func(*pb.JobSettings)) SubmitOption {
	return func(s *submitOptions) { applyOption(s.beginRequest.Settings) }
}

// Name sets the job's display name.
func Name(name string) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Name = &name })
}

// Arg sets a job argument, which handlers receive with each record.
func Arg(key, value string) SubmitOption {
	return WithSettings(&pb.JobSettings{Args: map[string]string{key: value}})
}

// The priority levels. Ordering between levels is strict; jobs of one level share slots equally.
const (
	Low    = pb.Priority_PRIORITY_LOW
	Normal = pb.Priority_PRIORITY_NORMAL
	High   = pb.Priority_PRIORITY_HIGH
)

// Priority sets the job's priority: Normal by default.
func Priority(level pb.Priority) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Priority = level })
}

// Unlimited is the number of Attempts that retries a record indefinitely.
const Unlimited = -1

// Attempts sets the number of consecutive failures after which a record fails permanently: 3 by default.
func Attempts(n int32) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Attempts = &n })
}

// Backoff sets the delay after the first failed attempt, which doubles with each further failure: 1s by default.
func Backoff(d time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Backoff = durationpb.New(d) })
}

// MaxBackoff caps the delay between attempts: 10m by default.
func MaxBackoff(d time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.MaxBackoff = durationpb.New(d) })
}

// Timeout limits the duration of one attempt on an agent. By default there is no timeout.
func Timeout(d time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Timeout = durationpb.New(d) })
}

// The tracking levels, which select what is stored for a record that succeeded.
const (
	TrackNone    = pb.Track_TRACK_NONE    // only the count
	TrackResults = pb.Track_TRACK_RESULTS // the record and its result
	TrackHistory = pb.Track_TRACK_HISTORY // also every attempt
)

// Track sets the tracking level: TrackResults by default.
func Track(track pb.Track) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Track = track })
}

// Retain deletes the job d after it ends. By default it is retained indefinitely.
func Retain(d time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Retain = durationpb.New(d) })
}

// BlockSize sets the number of rows that are admitted at a time: 500 by default.
func BlockSize(rows int32) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.BlockSize = &rows })
}

// Watermark admits the next block only when fewer than n admitted records are unfinished.
func Watermark(n int32) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Watermark = &n })
}

// BlockInterval admits at most one block per interval d.
func BlockInterval(d time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.BlockInterval = durationpb.New(d) })
}

// MaxActive caps the job's leased records.
func MaxActive(n int32) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.MaxActive = &pb.Cap{Count: n} })
}

// MaxActivePercent caps the job's leased records at a percentage of the queue's slots.
func MaxActivePercent(percent float64) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.MaxActive = &pb.Cap{Percent: percent} })
}

// Rate limits the job to count record starts in each period of length per.
func Rate(count int64, per time.Duration) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.Rate = &pb.Rate{Count: count, Per: durationpb.New(per)} })
}

// Window adds a time window in which records may start, such as "Mon-Fri 22:00-06:00 Europe/Berlin".
// The time zone defaults to this host's; if that has no IANA name, the job is rejected.
func Window(text string) SubmitOption {
	if w, err := window.Parse(text, time.Local); err == nil {
		text = w.String()
	} else if _, err := window.Parse(text, time.UTC); err == nil {
		text += " Local" // makes the cluster reject the window, instead of assuming UTC
	}
	return WithSettings(&pb.JobSettings{Windows: &pb.Windows{Windows: []string{text}}})
}

// Canary runs a sample of n records from across the job, and then pauses the job.
func Canary(n int32) SubmitOption { return newSettingOption(func(s *pb.JobSettings) { s.Canary = &n }) }

// PauseOnErrors pauses the job when this percentage of its recent outcomes are errors.
func PauseOnErrors(percent float64) SubmitOption {
	return newSettingOption(func(s *pb.JobSettings) { s.PauseOnErrors = &percent })
}
