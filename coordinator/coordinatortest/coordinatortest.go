// Package coordinatortest runs a real coordinator inside a test, so that handlers
// can be tested against the same leases, retries and schemas as in production.
package coordinatortest

import (
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/coordinator"
)

// Start returns an admin client of a new coordinator that opens no port. Both are closed when the test
// ends.
func Start(t testing.TB) *client.Client {
	t.Helper()
	node, err := coordinator.Start(coordinator.Config{Dir: t.TempDir()})
	if err != nil {
		t.Fatalf("start a coordinator: %v", err)
	}
	t.Cleanup(func() {
		if err := node.Close(); err != nil {
			t.Errorf("close the coordinator: %v", err)
		}
	})
	c, err := node.Connect()
	if err != nil {
		t.Fatalf("connect to the coordinator: %v", err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}
