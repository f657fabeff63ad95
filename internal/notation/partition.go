package notation

import (
	"cmp"
	"errors"
	"strings"

	pb "github.com/sluice/sluice/proto/sluice/v1"
)

const (
	// defaultLimit is the value that removes a named key's override.
	defaultLimit = "default"
	// RemovedOverride is the count that removes a named key's override in an update.
	RemovedOverride = -1
)

// SetPartitionKey sets the key's formula, or removes it for "off".
func SetPartitionKey(settings *pb.QueueSettings, text string) error {
	switch strings.TrimSpace(text) {
	case "":
		return errors.New("expected a field or a formula, such as tenant or urlHost(url); or off")
	case Off:
		text = ""
	}
	settings.PartitionKey = &text
	return nil
}

// SetMaxActivePerKey sets the concurrency limit of every key.
func SetMaxActivePerKey(settings *pb.QueueSettings, text string) error {
	count, err := parseLimit(text)
	settings.MaxActivePerKey = &count
	return err
}

// SetRatePerKey sets the rate limit of every key.
func SetRatePerKey(settings *pb.QueueSettings, text string) (err error) {
	settings.RatePerKey, err = parseRate(text)
	return err
}

// SetKeyMaxActive parses KEY=N, KEY=off or KEY=default.
func SetKeyMaxActive(settings *pb.QueueSettings, text string) error {
	return setKeyOverride(&settings.KeyMaxActive, text, parseLimit, RemovedOverride)
}

// SetKeyRate parses KEY=RATE, KEY=off or KEY=default.
func SetKeyRate(settings *pb.QueueSettings, text string) error {
	return setKeyOverride(&settings.KeyRates, text, parseRate, &pb.Rate{Count: RemovedOverride})
}

// setKeyOverride splits text at its last "=", because a key may contain one and a limit cannot.
func setKeyOverride[T any](overrides *map[string]T, text string, parse func(string) (T, error), removal T) (err error) {
	key, limitText, hasSeparator := strings.CutLast(text, "=")
	if !hasSeparator || key == "" {
		return errors.New("expected KEY=LIMIT, KEY=off or KEY=default")
	}
	limit := removal
	if limitText != defaultLimit {
		if limit, err = parse(limitText); err != nil {
			return err
		}
	}
	if *overrides == nil {
		*overrides = map[string]T{}
	}
	(*overrides)[key] = limit
	return nil
}

// GetKeyMaxActiveValues returns each named key's concurrency limit: a count, or "off".
func GetKeyMaxActiveValues(settings *pb.QueueSettings) map[string]any {
	return convertKeyOverrides(settings.GetKeyMaxActive(), omitZero)
}

// GetKeyRateValues returns each named key's rate limit: a formatted rate, or "off".
func GetKeyRateValues(settings *pb.QueueSettings) map[string]any {
	return convertKeyOverrides(settings.GetKeyRates(), GetRateValue)
}

func convertKeyOverrides[T any](overrides map[string]T, getValue func(T) any) map[string]any {
	values := make(map[string]any, len(overrides))
	for key, limit := range overrides {
		values[key] = cmp.Or[any](getValue(limit), Off)
	}
	return values
}
