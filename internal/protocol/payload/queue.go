package payload

import pb "github.com/sluice/sluice/proto/sluice/v1"

// HasPartitionSettings reports whether settings, which may be nil, set the partition key or any option for it.
func HasPartitionSettings(settings *pb.QueueSettings) bool {
	return settings != nil && (settings.PartitionKey != nil || settings.Ordered != nil || settings.ContinueAfterFailure != nil ||
		settings.MaxActivePerKey != nil || settings.RatePerKey != nil || len(settings.KeyMaxActive)+len(settings.KeyRates) > 0)
}
