// Package validation checks requests on the leader and converts them to commands. Schemas
// and formulas run here and never in Apply, and every command's work is bounded before it is proposed.
package validation

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/sluice/sluice/internal/notation"
	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/ids"
	"github.com/sluice/sluice/internal/protocol/limits"
)

// CheckQueueName rejects a name that no queue can have.
func CheckQueueName(name string) error {
	if !ids.IsValidName(name) {
		return apierror.InvalidRequest.Errorf("invalid queue name %.140q: use up to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit", name)
	}
	return nil
}

// CheckName rejects a free-form name that is too long or contains NUL.
func CheckName(parameter, name string) error {
	if len(name) > limits.MaxNameBytes || strings.ContainsRune(name, 0) {
		return apierror.InvalidRequest.Errorf("%s must be at most %d bytes, none of them NUL", parameter, limits.MaxNameBytes)
	}
	return nil
}

// CheckRange rejects a value outside [low, high], and NaN.
func CheckRange[N int | int32 | int64 | float64](parameter string, value, low, high N) error {
	if value >= low && value <= high {
		return nil
	}
	return apierror.InvalidRequest.Errorf("%s is %v; it must be from %v to %v", parameter, value, low, high)
}

// CheckDuration rejects a duration that is negative or over limits.MaxDuration.
func CheckDuration(parameter string, duration *durationpb.Duration) error {
	if value := duration.AsDuration(); value < 0 || value > limits.MaxDuration {
		return apierror.InvalidRequest.Errorf("%s is %s; it must be from 0 to 100 years", parameter, notation.FormatDuration(value))
	}
	return nil
}

// ParseLeaseDuration returns the requested duration of a lease, or defaultDuration if there is none.
func ParseLeaseDuration(duration *durationpb.Duration, defaultDuration time.Duration) (time.Duration, error) {
	value := duration.AsDuration()
	if value != 0 && (value < limits.MinLeaseDuration || value > limits.MaxLeaseDuration) {
		return 0, apierror.InvalidRequest.Errorf("the lease duration is %s; it must be from %v to 30 days", notation.FormatDuration(value), limits.MinLeaseDuration)
	}
	return cmp.Or(value, defaultDuration), nil
}
