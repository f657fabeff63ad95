package validation

import (
	"cmp"
	"maps"
	"time"

	"github.com/sluice/sluice/coordinator/internal/fsm/lease"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/window"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	maxArgsBytes     = 64 << 10
	maxCanaryRecords = 10_000
	maxWindows       = 64
)

// CheckLimits validates a cap and a rate.
func CheckLimits(maxActive *pb.Cap, rate *pb.Rate) error {
	if maxActive.GetCount() != 0 && maxActive.GetPercent() != 0 {
		return apierror.InvalidRequest.Errorf("max_active takes a count or a percent, not both")
	}
	return cmp.Or(
		CheckRange("max_active", maxActive.GetCount(), 0, 1<<30),
		CheckRange("max_active in percent", maxActive.GetPercent(), 0, 100),
		CheckRange("the rate", rate.GetCount(), 0, 1<<40),
		CheckDuration("the rate's period", rate.GetPer()),
	)
}

// NormalizeJobSettings validates settings, which may be nil, and rewrites their windows in canonical form.
func NormalizeJobSettings(settings *pb.JobSettings) error {
	if settings == nil {
		return nil
	}
	if attempts := settings.Attempts; attempts != nil && (*attempts == 0 || *attempts < -1) {
		return apierror.InvalidRequest.Errorf("attempts is %d; it must be at least 1, or -1 for no limit", *attempts)
	}
	if settings.BlockSize != nil {
		if err := CheckRange("block_size", *settings.BlockSize, 1, lease.MaxBlockSize); err != nil {
			return err
		}
	}
	return cmp.Or(
		normalizeWindows(settings.Windows.GetWindows()),
		CheckName("a job's name", settings.GetName()),
		checkArgs(settings.Args),
		CheckRange("priority", int32(settings.Priority), 0, int32(pb.Priority_PRIORITY_HIGH)),
		CheckRange("track", int32(settings.Track), 0, int32(pb.Track_TRACK_HISTORY)),
		CheckRange("watermark", settings.GetWatermark(), 0, 1<<30),
		CheckRange("canary", settings.GetCanary(), 0, maxCanaryRecords),
		CheckRange("pause_on_errors", settings.GetPauseOnErrors(), 0, 100),
		CheckDuration("backoff", settings.Backoff),
		CheckDuration("max_backoff", settings.MaxBackoff),
		CheckDuration("timeout", settings.Timeout),
		CheckDuration("retain", settings.Retain),
		CheckDuration("block_interval", settings.BlockInterval),
		CheckLimits(settings.MaxActive, settings.Rate),
	)
}

func normalizeWindows(windows []string) error {
	if err := CheckRange("the number of windows", len(windows), 0, maxWindows); err != nil {
		return err
	}
	for i, text := range windows {
		parsed, err := window.Parse(text, time.UTC)
		if err != nil {
			return apierror.InvalidRequest.Errorf("%v", err)
		}
		windows[i] = parsed.String()
	}
	return nil
}

func checkArgs(args map[string]string) error {
	return CheckRange("the size of the arguments in bytes", lease.MeasureArgs(args), 0, maxArgsBytes)
}

// CheckMergedArgs rejects a patch whose arguments are too large together with the existing ones.
func CheckMergedArgs(existing, patch *pb.JobSettings) error {
	merged := map[string]string{}
	maps.Copy(merged, existing.GetArgs())
	maps.Copy(merged, patch.GetArgs())
	return checkArgs(merged)
}
