// Package limits holds the protocol's limits and defaults, on which clients, agents and coordinators must agree.
// docs/grpc.md lists them for users. Package chunk has the limits on records.
package limits

import "time"

const (
	// MaxLeaseRecords bounds a lease, and so the work of releasing or expiring one.
	MaxLeaseRecords = 8192
	// MaxAgentRecords is the maximum number of records that an agent may ask to hold.
	MaxAgentRecords = 1 << 16
	// MaxErrorBytes is the length of the suffix of an error message that is stored.
	MaxErrorBytes = 4 << 10
	// MaxNameBytes bounds the name of a job, an agent, a holder, a field or a file.
	MaxNameBytes = 1 << 10

	// DefaultLeaseDuration applies to a lease that specifies none.
	DefaultLeaseDuration = 10 * time.Second
	// MinLeaseDuration is the shortest lease.
	MinLeaseDuration = 100 * time.Millisecond
	// MaxLeaseDuration is the longest lease.
	MaxLeaseDuration = 30 * 24 * time.Hour
	// MaxDuration bounds every other duration, so that any time plus one fits 64 bits of nanoseconds.
	MaxDuration = 100 * 365 * 24 * time.Hour
)
