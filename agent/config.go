package agent

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"time"

	"github.com/sluice/sluice/internal/protocol/apierror"
	"github.com/sluice/sluice/internal/protocol/limits"
	"github.com/sluice/sluice/internal/protocol/rpc"
)

// embeddedLeaseDuration cannot expire: the agent renews its leases every two seconds while the
// process runs, and a suspension advances the cluster clock by at most one second.
const embeddedLeaseDuration = limits.MaxLeaseDuration

const defaultGrace = 20 * time.Second

// Config configures [Run]. Only Queue is required.
type Config struct {
	Queue string
	// Where is a formula that selects the records to lease.
	Where string
	// Name identifies the agent in the cluster's status and in the attempt history: HOST:PID by default.
	Name string
	// Slots is the maximum number of concurrent handler calls: the number of CPUs by default.
	Slots int
	// UntilIdle makes Run return once the queue has no unfinished record, delayed ones included.
	// If only records of blocked partition keys remain, Run returns [client.ErrBlocked].
	UntilIdle bool
	// LeaseDuration is how long a failed agent's records remain leased, and approximately how long
	// handlers continue while the cluster is unreachable: 10s by default.
	LeaseDuration time.Duration
	// Embedded means that the coordinator runs in this process and serves no other holder. A missing response
	// then indicates only that the process is suspended or starved of CPU, so neither the stream nor
	// the leases time out. LeaseDuration is ignored.
	Embedded bool
	// Grace is how long running handlers may continue after ctx is done: 20s by default, none if negative.
	Grace time.Duration
	// Force, when closed, shuts the agent down with no grace period, as on a second Ctrl-C.
	Force <-chan struct{}
	// Logger is slog.Default() by default.
	Logger *slog.Logger
	// Observe is called a few times per second, and once before Run returns. Calls do not overlap.
	Observe func(Stats)
}

func (c Config) applyDefaults() (Config, error) {
	switch {
	case c.Queue == "":
		return c, apierror.InvalidRequest.Errorf("the agent has no queue to serve; set Config.Queue")
	case c.Slots < 0 || c.Slots > limits.MaxAgentRecords:
		return c, apierror.InvalidRequest.Errorf("invalid slot count %d: expected 1 to %d", c.Slots, limits.MaxAgentRecords)
	case c.LeaseDuration != 0 && c.LeaseDuration < limits.MinLeaseDuration:
		return c, apierror.InvalidRequest.Errorf("invalid lease duration %v: the minimum is %v", c.LeaseDuration, limits.MinLeaseDuration)
	}
	if c.Name == "" {
		host, _ := os.Hostname()
		c.Name = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	c.Queue, c.Where, c.Name = rpc.ToValidUTF8(c.Queue), rpc.ToValidUTF8(c.Where), rpc.ToValidUTF8(c.Name)
	c.Slots = cmp.Or(c.Slots, runtime.GOMAXPROCS(0))
	c.LeaseDuration = cmp.Or(c.LeaseDuration, limits.DefaultLeaseDuration)
	if c.Embedded {
		c.LeaseDuration = embeddedLeaseDuration
	}
	c.Grace = cmp.Or(c.Grace, defaultGrace)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c, nil
}
