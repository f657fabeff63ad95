package web

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/notation"
	pb "github.com/sluice/sluice/proto/sluice/v1"
)

// maxListedKeys bounds each table of partition keys and each list of overrides.
const maxListedKeys = 10

// A keySummary is the part of a partitioned queue's page whose cost does not grow with the number of keys.
type keySummary struct {
	Settings                          *pb.QueueSettings
	MaxActiveOverrides, RateOverrides string
	Blocked                           *pb.ListKeysResponse
}

// buildKeySummary returns nil if queue is nil or has no partition key.
func (rc *requestContext) buildKeySummary(queue *pb.Queue) (*keySummary, error) {
	settings := queue.GetSettings()
	if settings.GetPartitionKey() == "" {
		return nil, nil
	}
	blocked, err := rc.Queues().ListKeys(rc.ctx, &pb.ListKeysRequest{Name: queue.Name, Blocked: true, PageSize: maxListedKeys, PageToken: rc.getParameter("blocked-page")})
	return &keySummary{
		Settings:           settings,
		MaxActiveOverrides: formatOverrides(settings.KeyMaxActive, func(limit int32) any { return notation.GetCapValue(&pb.Cap{Count: limit}) }),
		RateOverrides:      formatOverrides(settings.KeyRates, notation.GetRateValue),
		Blocked:            blocked,
	}, err
}

// formatOverrides lists the first overrides as KEY=VALUE. getValue returns nil for no limit.
func formatOverrides[T any](overrides map[string]T, getValue func(T) any) string {
	var entries []string
	for i, key := range slices.Sorted(maps.Keys(overrides)) {
		if i == maxListedKeys {
			entries = append(entries, fmt.Sprintf("and %d more", len(overrides)-i))
			break
		}
		entries = append(entries, fmt.Sprintf("%s=%v", truncateText(60, key), cmp.Or[any](getValue(overrides[key]), notation.Off)))
	}
	return strings.Join(entries, ", ")
}

// buildKeysFragment is requested separately from the queue's page, because ranking reads up to 100,000 keys.
func buildKeysFragment(rc *requestContext) (page, error) {
	busiest, err := rc.Queues().ListKeys(rc.r.Context(), &pb.ListKeysRequest{Name: rc.getParameter("queue"), PageSize: maxListedKeys})
	return page{templateName: "keys", Data: busiest}, err
}

func formatRecordPath(recordID string) string {
	return "/jobs/" + strings.Replace(recordID, "/", "/records/", 1)
}
