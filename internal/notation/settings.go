package notation

import (
	"errors"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/duration"
	"github.com/sluice/sluice/internal/protocol/window"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// A Setting is one job flag or form field, with its accessors for pb.JobSettings.
type Setting struct {
	Name  string
	Usage string
	Set   func(settings *pb.JobSettings, text string) error
	Get   func(settings *pb.JobSettings) any // nil when it is off
}

const unlimitedAttempts = -1

// Settings lists every job setting, in help order.
var Settings = []Setting{
	{"name", "a display `LABEL` for the job",
		func(settings *pb.JobSettings, text string) error { settings.Name = &text; return nil },
		func(settings *pb.JobSettings) any { return omitZero(settings.GetName()) }},
	{"arg", "`KEY=VALUE` for every handler, as {{arg.KEY}}; repeatable", setArg,
		func(settings *pb.JobSettings) any {
			if len(settings.GetArgs()) == 0 {
				return nil
			}
			return settings.GetArgs()
		}},
	{"priority", "`LEVEL`: low, normal or high (default normal)",
		func(settings *pb.JobSettings, text string) (err error) {
			settings.Priority, err = Priorities.Parse(text)
			return err
		},
		func(settings *pb.JobSettings) any { return omitZero(Priorities[settings.GetPriority()]) }},
	{"attempts", "fail a record after `N` consecutive failed attempts, or unlimited (default 3)", setAttempts,
		func(settings *pb.JobSettings) any {
			if settings.GetAttempts() == unlimitedAttempts {
				return "unlimited"
			}
			return omitZero(settings.GetAttempts())
		}},
	newDurationSetting("backoff", "wait this `DURATION` after a failed attempt, doubled each time (default 1s)",
		func(settings *pb.JobSettings) **durationpb.Duration { return &settings.Backoff }),
	newDurationSetting("max-backoff", "the maximum backoff `DURATION` (default 10m)",
		func(settings *pb.JobSettings) **durationpb.Duration { return &settings.MaxBackoff }),
	newDurationSetting("timeout", "fail an attempt that runs for this `DURATION`",
		func(settings *pb.JobSettings) **durationpb.Duration { return &settings.Timeout }),
	{"track", "the `DATA` to store for done records: none, results or history (default results)",
		func(settings *pb.JobSettings, text string) (err error) {
			settings.Track, err = Tracks.Parse(text)
			return err
		},
		func(settings *pb.JobSettings) any { return omitZero(Tracks[settings.GetTrack()]) }},
	newDurationSetting("retain", "delete the job this `DURATION` after it ends, such as 30d",
		func(settings *pb.JobSettings) **durationpb.Duration { return &settings.Retain }),
	{"block-size", "admit `N` rows at a time (default 500)", setBlockSize,
		func(settings *pb.JobSettings) any { return omitZero(settings.GetBlockSize()) }},
	newCountSetting("watermark", "admit the next block when fewer than `N` records are unfinished",
		func(settings *pb.JobSettings) **int32 { return &settings.Watermark }),
	newDurationSetting("block-interval", "admit at most one block per `DURATION`",
		func(settings *pb.JobSettings) **durationpb.Duration { return &settings.BlockInterval }),
	{"max-active", "lease at most `N` records concurrently, or a percentage of the slots such as 80%",
		func(settings *pb.JobSettings, text string) (err error) {
			settings.MaxActive, err = parseCap(text)
			return err
		},
		func(settings *pb.JobSettings) any { return GetCapValue(settings.GetMaxActive()) }},
	{"rate", "the maximum `RATE` of record starts, such as 100/s, 30/m or 500/h",
		func(settings *pb.JobSettings, text string) (err error) {
			settings.Rate, err = parseRate(text)
			return err
		},
		func(settings *pb.JobSettings) any { return GetRateValue(settings.GetRate()) }},
	{"window", "start records only in this `WINDOW`, such as \"Mon-Fri 22:00-06:00 Europe/Berlin\"; repeatable", setWindow,
		func(settings *pb.JobSettings) any {
			if len(settings.GetWindows().GetWindows()) == 0 {
				return nil
			}
			return settings.GetWindows().GetWindows()
		}},
	newCountSetting("canary", "run `N` records sampled across the job, then pause",
		func(settings *pb.JobSettings) **int32 { return &settings.Canary }),
	{"pause-on-errors", "pause when this `PERCENTAGE` of recent outcomes are errors, such as 20%",
		func(settings *pb.JobSettings, text string) error {
			percent, err := parsePercent(text)
			settings.PauseOnErrors = &percent
			return err
		},
		func(settings *pb.JobSettings) any {
			if settings.GetPauseOnErrors() == 0 {
				return nil
			}
			return formatPercent(settings.GetPauseOnErrors())
		}},
}

func newDurationSetting(flag, usage string, getField func(*pb.JobSettings) **durationpb.Duration) Setting {
	return Setting{flag, usage,
		func(settings *pb.JobSettings, text string) error {
			if text == Off {
				text = "0"
			}
			value, err := duration.Parse(text)
			*getField(settings) = durationpb.New(value)
			return err
		},
		func(settings *pb.JobSettings) any {
			if value := (*getField(settings)).AsDuration(); value != 0 {
				return FormatDuration(value)
			}
			return nil
		}}
}

func newCountSetting(flag, usage string, getField func(*pb.JobSettings) **int32) Setting {
	return Setting{flag, usage,
		func(settings *pb.JobSettings, text string) error {
			count, err := parseLimit(text)
			*getField(settings) = &count
			return err
		},
		func(settings *pb.JobSettings) any {
			if count := *getField(settings); count != nil {
				return omitZero(*count)
			}
			return nil
		}}
}

func setArg(settings *pb.JobSettings, text string) error {
	key, value, ok := strings.Cut(text, "=")
	if !ok || key == "" {
		return errors.New("expected KEY=VALUE")
	}
	if settings.Args == nil {
		settings.Args = map[string]string{}
	}
	settings.Args[key] = value
	return nil
}

func setAttempts(settings *pb.JobSettings, text string) error {
	count, err := parseLimit(text)
	if text == "unlimited" {
		count, err = unlimitedAttempts, nil
	}
	if err != nil || count == 0 {
		return errors.New("expected a positive integer, or unlimited")
	}
	settings.Attempts = &count
	return nil
}

func setBlockSize(settings *pb.JobSettings, text string) error {
	count, err := parseLimit(text)
	if err != nil || count == 0 {
		return errors.New("expected a positive row count, such as 500")
	}
	settings.BlockSize = &count
	return nil
}

// setWindow stores the time zone explicitly, because the coordinator's may differ from the client's.
func setWindow(settings *pb.JobSettings, text string) error {
	if settings.Windows == nil || text == Off {
		settings.Windows = &pb.Windows{}
	}
	if text == Off {
		return nil
	}
	parsed, err := window.Parse(text, time.Local)
	if err != nil {
		return err
	}
	settings.Windows.Windows = append(settings.Windows.Windows, parsed.String())
	return nil
}
